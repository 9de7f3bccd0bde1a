#pragma once

#include "primitives/factorization.hpp"

namespace plait::detail::cpu {

/// Whether this is an LU of a few matrices, each of several panels.
bool suits_blocked_lu(const Factorization& what, const FactorizationOperands& operands);

/// Factors one matrix of the stack after another, each with the whole pool.
void blocked_lu(const Factorization& what, const FactorizationOperands& operands);

}  // namespace plait::detail::cpu
