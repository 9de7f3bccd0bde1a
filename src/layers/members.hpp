#pragma once

#include "dispatch/tensor.hpp"
#include "plait/module.hpp"

namespace plait::detail {

/// Calls `see(path, member)` for the members of a layer and of those within it, depth first.
void for_each_member(const nn::Module& layer,
                     const std::function<void(const std::string&, const nn::Member&)>& see);

/// A member that holds a tensor or a packed weight.
struct HeldTensor {
  /// Nothing for any other member.
  static std::optional<HeldTensor> of(const std::string& path, const nn::Member& member);

  bool is_packed() const { return packed != nullptr && packed->has_value(); }
  /// The same for members that share what they hold.
  const void* identity() const;

  std::string name;
  nn::Role role;
  Tensor* tensor;
  /// Null unless the member can be packed.
  std::optional<nn::PackedWeight>* packed;
};

std::vector<HeldTensor> tensors_held_by(const nn::Module& layer);

}  // namespace plait::detail
