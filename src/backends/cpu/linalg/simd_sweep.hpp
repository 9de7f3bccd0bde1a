#pragma once

#include <cstdint>

namespace plait::detail::cpu {

/// One pass over a column-major matrix a, for either or both of its products with a vector.
template <class T>
struct Sweep {
  const T* a;
  std::int64_t step;
  /// A multiple of 16.
  std::int64_t rows;
  std::int64_t columns;
  /// If these are given, dots = aᵀ x.
  const T* x = nullptr;
  T* dots = nullptr;
  /// If these are, sums += a weights.
  const T* weights = nullptr;
  T* sums = nullptr;
};

void sweep(const Sweep<float>& operands);
void sweep(const Sweep<double>& operands);

}  // namespace plait::detail::cpu
