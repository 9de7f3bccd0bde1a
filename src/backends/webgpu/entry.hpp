#pragma once

// What the layers above see of the WebGPU back end.

#include "primitives/backend.hpp"

namespace plait::detail::webgpu {

#ifdef PLAIT_WITH_WEBGPU
/// The adapters, the likeliest to be fast first.
const Discovery& discover();
/// Whether one of those that `discover` found is a CPU that acts as a GPU.
bool is_software(const Backend& backend);
#else
inline const Discovery& discover() {
  static const Discovery none{{}, "this Plait was built without the headers of wgpu-native"};
  return none;
}
inline bool is_software(const Backend& /*backend*/) { return false; }
#endif

}  // namespace plait::detail::webgpu
