#pragma once

// What the layers above see of the CPU back end.

#include "primitives/backend.hpp"

namespace plait::detail::cpu {

const Discovery& discover();

}  // namespace plait::detail::cpu
