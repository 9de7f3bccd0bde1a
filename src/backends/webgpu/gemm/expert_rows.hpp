#pragma once

#include "backends/webgpu/runtime/backend.hpp"

namespace plait::detail::webgpu {

/// Gives `uint32` [experts, 1 + rows]: for each expert, how many rows chose it, and then those
/// rows. An id that is out of range is reported.
Array lists_of_rows(WebGpuBackend& backend, const Array& ids, std::int64_t experts,
                    const char* function);

}  // namespace plait::detail::webgpu
