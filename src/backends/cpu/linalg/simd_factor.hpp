#pragma once

#include "primitives/factorization.hpp"

namespace plait::detail::cpu {

/// Up to this many rows and columns, the overhead of a LAPACK call exceeds its arithmetic.
inline constexpr int largest_interleaved = 24;

/// Factors some small real matrices of a stack, one in each lane of a vector. It implements `lu`,
/// `cholesky`, `reflect`, `expand_reflections` and `solve_triangular`.
void factor_interleaved(const Factorization& what, const FactorizationOperands& operands,
                        std::int64_t begin, std::int64_t end);

}  // namespace plait::detail::cpu
