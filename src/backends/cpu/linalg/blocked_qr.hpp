#pragma once

#include "primitives/factorization.hpp"

namespace plait::detail::cpu {

/// Whether this is a `reflect` or an `expand_reflections` with at least two panels.
bool suits_blocked_qr(const Factorization& what, const FactorizationOperands& operands);
/// Runs the method on one matrix of the stack.
void blocked_qr(const Factorization& what, const FactorizationOperands& operands,
                std::int64_t entry);

}  // namespace plait::detail::cpu
