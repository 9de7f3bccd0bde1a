#pragma once

#include "primitives/factorization.hpp"

namespace plait::detail::cpu {

/// Whether this is an `eigh` or an `svd` of real matrices that are not small.
bool suits_blocked_spectral(const Factorization& what, const FactorizationOperands& operands);
/// Runs the method on one matrix of the stack.
void blocked_spectral(const Factorization& what, const FactorizationOperands& operands,
                      std::int64_t entry);

}  // namespace plait::detail::cpu
