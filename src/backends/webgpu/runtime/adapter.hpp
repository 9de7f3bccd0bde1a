#pragma once

#include <vector>

#include "backends/webgpu/runtime/library.hpp"

namespace plait::detail::webgpu {

/// A GPU, or a CPU that acts as one, as one driver presents it.
struct Adapter {
  /// The adapters to use, the likeliest to be fast first. Software adapters are included only if
  /// there is no GPU. Throws to say why there are none.
  static std::vector<Adapter> find_all();

  bool is_cpu() const { return type == WGPUAdapterType_CPU; }

  WGPUAdapter handle;
  std::string name;
  /// "Vulkan", "Metal" or "Direct3D 12".
  const char* api;
  WGPUAdapterType type;
  /// The adapter's own limits, lowered to what Plait can use.
  WGPULimits limits;
};

}  // namespace plait::detail::webgpu
