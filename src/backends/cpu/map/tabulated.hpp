#pragma once

#include "backends/cpu/map/bytecode.hpp"
#include "primitives/backend.hpp"
#include "primitives/map.hpp"

namespace plait::detail::cpu {

/// Runs a costly map of one contiguous input of 16-bit elements through a table of all its results,
/// if that saves time. Returns whether it did.
bool run_tabulated(Backend& backend, const Map& map, const Bytecode& bytecode, Arrays inputs,
                   Arrays outputs);

}  // namespace plait::detail::cpu
