#pragma once

#include <algorithm>
#include <vector>

#include "core/array.hpp"
#include "core/scoped_value.hpp"

namespace plait::detail {

/// While it lives, lists the right operands of the products in this thread's recording that nothing
/// in it writes, in their order. A kernel may read those before the kernels ahead of it have ended.
class ConstantWeights {
 public:
  explicit ConstantWeights(std::vector<Array> weights)
      : weights_(std::move(weights)), scope_(current, weights_) {}

  /// The weight in x's storage and all later ones, or none if there is no such weight.
  static std::span<const Array> from(const Array& x) {
    return {std::ranges::find(current, x.storage, &Array::storage), current.end()};
  }

 private:
  static inline thread_local std::span<const Array> current;

  std::vector<Array> weights_;
  ScopedValue<std::span<const Array>> scope_;
};

}  // namespace plait::detail
