#pragma once

#include "core/block_types.hpp"
#include "plait/extend.hpp"

namespace plait::detail {

/// `astype` between two different dtypes, of which one at least is a block dtype.
Tensor cast_blocks(const Tensor& x, DType dtype);

/// Block tensors among others, for code that takes only their bytes.
class BlockTensors {
 public:
  bool operator==(const BlockTensors&) const = default;

  /// Notes which of the tensors have block dtypes. Undefined ones do not.
  explicit BlockTensors(const Tensors& tensors = {});

  bool empty() const { return dtypes_.empty(); }
  /// The tensors, with views of their bytes in place of those.
  Tensors as_bytes(Tensors tensors) const;
  /// The inverse of `as_bytes`, which gives views too.
  Tensors as_blocks(Tensors tensors) const;

 private:
  std::vector<std::pair<std::size_t, DType>> dtypes_;
};

}  // namespace plait::detail
