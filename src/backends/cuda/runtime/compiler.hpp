#pragma once

#include <string>

namespace plait::detail::cuda {

/// Machine code for the source, for a compute capability such as 90. It comes from the disk cache
/// if it is there, and goes there if it can. Needs no GPU. Throws `Error` with NVRTC's log.
std::string compile(const std::string& source, int capability);

}  // namespace plait::detail::cuda
