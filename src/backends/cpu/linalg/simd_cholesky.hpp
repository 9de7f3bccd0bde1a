#pragma once

#include "primitives/factorization.hpp"

namespace plait::detail::cpu {

/// Past this many rows, panels leave the L2 cache, and LAPACK is as fast.
inline constexpr std::int64_t largest_blocked_cholesky = 2048;

/// Writes the whole factors of some real matrices of a contiguous stack, which may be the output. A
/// failure shows in the diagonal.
void blocked_cholesky(const Factorization& what, const FactorizationOperands& operands,
                      const Array& matrices, std::int64_t begin, std::int64_t end);

}  // namespace plait::detail::cpu
