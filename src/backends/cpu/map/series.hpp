#pragma once

#include "backends/cpu/map/bytecode.hpp"

namespace plait::detail::cpu {

/// Makes the last step of each `float64` Chebyshev series with constant terms sum all of it, with
/// the roundings of Clenshaw's recurrence. The earlier steps are left for dead code elimination.
void fuse_series(Bytecode& bytecode);

}  // namespace plait::detail::cpu
