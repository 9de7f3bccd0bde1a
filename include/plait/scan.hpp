#pragma once

#include "plait/tensor.hpp"

// Running results along an axis, which may be left out for a vector. They throw `ValueError` if it
// is missing otherwise, or if both `include_initial` and `exclusive` are set.
#pragma GCC visibility push(default)
namespace plait {

/// Options of the scans.
struct ScanOptions {
  std::optional<int> axis{};
  /// The elements are cast to this first.
  std::optional<DType> dtype{};
  /// Start with the result for no elements, which makes the axis one longer.
  bool include_initial = false;
  /// Leave each element out of its own result.
  bool exclusive = false;
  /// Run from the last element to the first.
  bool reverse = false;
};

/// Running sums, in the dtype that `sum` gives.
Tensor cumulative_sum(const Tensor& x, const ScanOptions& options = {});
/// Running products, in the dtype that `prod` gives.
Tensor cumulative_prod(const Tensor& x, const ScanOptions& options = {});
/// Running maxima, NaN from the first one on; of equal ones the latest gets the gradient. Throws
/// `TypeError` for complex numbers.
Tensor cumulative_max(const Tensor& x, const ScanOptions& options = {});
/// Running minima; otherwise as `cumulative_max`.
Tensor cumulative_min(const Tensor& x, const ScanOptions& options = {});

/// Options of `diff`.
struct DiffOptions {
  int axis = -1;
  /// How many times to take differences.
  std::int64_t n = 1;
  /// Joined to x along the axis first.
  std::optional<Tensor> prepend{};
  std::optional<Tensor> append{};
};

/// Each entry less the one before it; for `bool`, whether they differ. Throws `ValueError` for a
/// negative `n`.
Tensor diff(const Tensor& x, const DiffOptions& options = {});

}  // namespace plait
#pragma GCC visibility pop
