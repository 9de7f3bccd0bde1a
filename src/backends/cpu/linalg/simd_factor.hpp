#pragma once

#include "primitives/factorization.hpp"

namespace plait::detail::cpu {

/// Up to this many rows and columns, LAPACK would spend its time on calls.
inline constexpr int largest_in_lanes = 24;

/// Factors some small real matrices of a stack, one in each lane of a vector. It has the methods up
/// to `solve_triangular`, but for `permutation`.
void factor_in_lanes(const Factorization& what, const FactorizationOperands& operands,
                     std::int64_t begin, std::int64_t end);

}  // namespace plait::detail::cpu
