#pragma once

#include <string_view>

#include "plait/index.hpp"

// Negative indices count from the end. One out of range throws `IndexError`: at once on the CPU,
// and on a GPU at the next read or `synchronize`. Indices that are not integers throw `TypeError`.
#pragma GCC visibility push(default)
namespace plait {

/// The axis to take from; it may be left out for a vector.
struct TakeOptions {
  std::optional<int> axis{};
};

/// The entries at `indices` along an axis, whose place the axes of `indices` take.
Tensor take(const Tensor& x, const Tensor& indices, TakeOptions options = {});

/// The axis of a function that works along one, by default the last.
struct LastAxisOptions {
  int axis = -1;
};

/// For each position of `indices`, the element of x there, its coordinate on the axis replaced by
/// the index. The other axes broadcast.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, LastAxisOptions options = {});

/// A copy of x with `values` where `take_along_axis` would read.
Tensor put_along_axis(const Tensor& x, const Tensor& indices, const Operand& values, int axis);

/// Options of `scatter_reduce`.
struct ScatterReduceOptions {
  /// Whether an element that receives values counts as one of them.
  bool include_self = true;
};

/// A copy of x with `values` combined into the elements that `take_along_axis` would read, by
/// `reduce`: sum, mean, prod, min or max. The mean of integers floors, and ties share the gradient.
/// Throws `ValueError` for another name, and `TypeError` for the mean of `bool` or an extreme of
/// complex numbers.
Tensor scatter_reduce(const Tensor& x, const Tensor& indices, const Operand& values, int axis,
                      std::string_view reduce, ScatterReduceOptions options = {});

/// Options of `bincount`.
struct BincountOptions {
  /// What each element counts as, in place of 1.
  std::optional<Tensor> weights{};
  std::int64_t minlength = 0;
};

/// How often each of 0, 1, ... occurs in a vector of integers, or the sum of its weights, in the
/// dtype that `sum` gives them. Waits for the device. Throws `ValueError` for a negative element,
/// and unless x is a vector and the weights have its shape.
Tensor bincount(const Tensor& x, const BincountOptions& options = {});

/// A copy of x with `values` written from `start` on along `axis`.
Tensor slice_assign(const Tensor& x, const Tensor& values, int axis, std::int64_t start);

/// A copy of x with `value` wherever `mask`, broadcast to x's shape, is true.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);

}  // namespace plait
#pragma GCC visibility pop
