#pragma once

// LU of a large matrix, a panel of columns at a time. LAPACK's threads wait while one of them
// factors the next.

#include "backends/cpu/linalg/lapack.hpp"
#include "primitives/factorization.hpp"

namespace plait::detail::cpu {

/// `lu`, on one matrix of a stack after another.
class BlockedLu : FactorizationOperands {
 public:
  /// Whether the matrices are few, and have a panel for each of the pool's threads.
  static bool suits(const Factorization& what, const FactorizationOperands& operands);

  BlockedLu(const Factorization& what, const FactorizationOperands& operands);

  void run(std::int64_t entry) const;

 private:
  struct Factors {
    std::byte* a;
    int* pivots;
    int* status;
  };

  /// Of the panel that starts at column k.
  std::int64_t width_at(std::int64_t k) const;
  void factor_panel(const Factors& factors, std::int64_t k) const;
  /// Applies that panel to some later columns.
  void eliminate(const Factors& factors, std::int64_t k, std::int64_t column,
                 std::int64_t width) const;
  std::byte* element(const Factors& factors, std::int64_t row, std::int64_t column) const;

  std::int64_t steps_;
  LapackRoutine factor_;
  LapackRoutine exchange_;
  LapackRoutine divide_;
  LapackRoutine multiply_;
  FortranNumber one_;
  FortranNumber minus_one_;
};

}  // namespace plait::detail::cpu
