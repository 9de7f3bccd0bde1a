#pragma once

#include "backends/cpu/map/bytecode.hpp"

namespace plait::detail::cpu {

/// Sets each call's `within` and `decides`, for the conditions that can spare much work. Running a
/// call that could be skipped is always harmless.
void mark_branches(Bytecode& bytecode);

}  // namespace plait::detail::cpu
