#pragma once

#include "backends/cpu/map/bytecode.hpp"

namespace plait::detail::cpu {

/// Rewrites the steps of a plan that has no registers yet, for fewer passes over each tile and the
/// same results to the bit.
void take_shortcuts(Plan& plan);

}  // namespace plait::detail::cpu
