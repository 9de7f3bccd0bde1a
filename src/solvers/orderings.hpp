#pragma once

#include "solvers/host_matrix.hpp"

namespace plait::detail::solvers {

/// A permutation, which gives for each position the row or column that moves there.
using Ordering = std::vector<int32_t>;

Ordering natural_order(int32_t count);
/// The approximate minimum degree (AMD) ordering, which reduces fill in the Cholesky factor of A +
/// Aᵀ. A is square.
Ordering amd_order(const HostPattern& a, const char* function);
/// The COLAMD ordering of the columns, which reduces fill in the Cholesky factor of Aᵀ @ A.
Ordering colamd_order(const HostPattern& a, const char* function);
/// The inverse permutation.
Ordering inverted(const Ordering& order);

}  // namespace plait::detail::solvers
