#pragma once

#include <vector>

#include "backends/webgpu/runtime/library.hpp"

namespace plait::detail::webgpu {

/// A GPU, or a CPU that acts as one, as one driver presents it.
struct Adapter {
  /// A desktop resets a GPU that one submission keeps busy for about 2 s, so work is cut into
  /// slices. A step is a multiply-add, or other work that takes as long.
  struct Slice {
    double steps;
    /// With fewer, much of the GPU would idle, and the slice would take no less time.
    std::int64_t least_workgroups;
  };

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
  Extended<WGPULimits> limits;
  Slice slice;
};

}  // namespace plait::detail::webgpu
