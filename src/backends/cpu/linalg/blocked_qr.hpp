#pragma once

// QR of a large matrix, a panel of columns at a time. LAPACK's own panels leave its products too
// thin, and its threads wait while one of them factors the next.

#include "backends/cpu/linalg/lapack.hpp"
#include "primitives/factorization.hpp"

namespace plait::detail::cpu {

/// `reflect` or `expand_reflections`, on one matrix of a stack after another.
class BlockedQr : FactorizationOperands {
 public:
  static bool suits(const Factorization& what, const FactorizationOperands& operands);
  /// Whether there are enough columns to keep the pool's threads busy, in place of LAPACK's.
  static bool fills_pool(const FactorizationOperands& operands);

  BlockedQr(const Factorization& what, const FactorizationOperands& operands);

  void run(std::int64_t entry);

 private:
  void reflect(std::byte* a, std::byte* scales) const;
  void expand(std::byte* a, const std::byte* scales) const;
  /// Applies the panel of `vectors` that starts at column k to some of a's columns.
  void apply(char transposition, std::byte* vectors, std::int64_t k, std::byte* a,
             std::int64_t begin, std::int64_t end) const;
  std::int64_t width_at(std::int64_t k) const;
  std::byte* element(std::byte* matrix, std::int64_t row, std::int64_t column) const;
  /// The part of a scratch array that belongs to the columns from this one on.
  std::byte* from_column(const Array& scratch, std::int64_t column) const;

  const Factorization& what_;
  std::int64_t reflections_;
  /// The columns that one task updates.
  std::int64_t piece_;
  /// Each panel's reflections are together I - V T Vᴴ. These are the Ts, side by side.
  Array triangles_;
  Array work_;
  LapackRoutine apply_;
};

}  // namespace plait::detail::cpu
