#pragma once

#include "backends/cpu/map/bytecode.hpp"

namespace plait::detail::cpu {

/// Removes and fuses calls, so that fewer passes over each tile give the same bits. It must run
/// before registers are allocated.
void run_peephole_optimizations(Bytecode& bytecode, OutputUse use);

}  // namespace plait::detail::cpu
