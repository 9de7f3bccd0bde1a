#pragma once

#include <string_view>
#include <vector>

#include "plait/tensor.hpp"

// NaN ranks above every number, and -0 equals 0. Functions that need an order throw `TypeError` for
// complex numbers. Those whose result's shape depends on the values wait for the device.
#pragma GCC visibility push(default)
namespace plait {

/// Options of `sort` and `argsort`.
struct SortOptions {
  int axis = -1;
  bool descending = false;
  /// Sorts are stable either way.
  bool stable = true;
};

/// The elements in order along an axis; equal ones keep their order.
Tensor sort(const Tensor& x, SortOptions options = {});
/// The positions that `sort` takes its elements from.
Tensor argsort(const Tensor& x, SortOptions options = {});

/// Options of `topk`.
struct TopkOptions {
  int axis = -1;
  bool largest = true;
};

/// What `topk` returns.
struct TopkResult {
  Tensor values;
  Tensor indices;
};

/// The k largest or smallest elements along an axis, in order, the lower position first on a tie.
/// Throws `ValueError` unless the axis has k elements.
TopkResult topk(const Tensor& x, std::int64_t k, TopkOptions options = {});

/// Options of `searchsorted`.
struct SearchSortedOptions {
  /// `"left"` for the first place that keeps the order, `"right"` for the last.
  std::string_view side = "left";
  /// The positions that sort x1, if it is not sorted itself.
  std::optional<Tensor> sorter{};
};

/// Where each of x2 would go in the sorted vector x1. Throws `ValueError` if that is no vector.
Tensor searchsorted(const Tensor& x1, const Operand& x2, const SearchSortedOptions& options = {});

/// The coordinates of the nonzero elements in row-major order, [count, axes].
Tensor argwhere(const Tensor& x);
/// For each axis, the coordinates of the nonzero elements. Throws `ValueError` if x has no axes.
std::vector<Tensor> nonzero(const Tensor& x);

/// What `unique_all` returns.
struct UniqueAllResult {
  Tensor values;
  /// Where each value first is in the flattened x.
  Tensor indices;
  /// For each element of x, the position of its value.
  Tensor inverse_indices;
  Tensor counts;
};

/// What `unique_counts` returns.
struct UniqueCountsResult {
  Tensor values;
  Tensor counts;
};

/// What `unique_inverse` returns.
struct UniqueInverseResult {
  Tensor values;
  Tensor inverse_indices;
};

/// The distinct elements in order, complex ones by their real part first. Each NaN is distinct.
Tensor unique_values(const Tensor& x);
/// `unique_values`, and how often each occurs.
UniqueCountsResult unique_counts(const Tensor& x);
/// `unique_values`, and the positions in it that rebuild x.
UniqueInverseResult unique_inverse(const Tensor& x);
/// `unique_values`, with first positions, inverse positions and counts.
UniqueAllResult unique_all(const Tensor& x);

/// Options of `isin`.
struct IsinOptions {
  bool invert = false;
};

/// Whether each of x1 equals some element of x2.
Tensor isin(const Operand& x1, const Operand& x2, IsinOptions options = {});

}  // namespace plait
#pragma GCC visibility pop
