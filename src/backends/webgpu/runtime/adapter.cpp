#include "backends/webgpu/runtime/adapter.hpp"

#include <algorithm>
#include <cstdlib>

#include "platform/errors.hpp"

namespace plait::detail::webgpu {
namespace {

/// The library's structures change with its major version.
constexpr std::uint32_t wanted_version = 27;
/// Shaders count bytes in 32 bits.
constexpr std::uint64_t largest_buffer = (std::uint64_t{1} << 32) - (2 << 20);

WGPULimits usable_limits(WGPUAdapter adapter) {
  WGPULimits limits{};
  wgpu().wgpuAdapterGetLimits(adapter, &limits);
  const auto cap = [](auto& limit, std::uint64_t most) {
    if (limit > most) limit = most;
  };
  cap(limits.maxBufferSize, largest_buffer);
  cap(limits.maxStorageBuffersPerShaderStage, limits.maxBindingsPerBindGroup - 1);
  cap(limits.maxComputeWorkgroupsPerDimension, 65535);
  if (std::getenv("PLAIT_WEBGPU_PORTABLE") != nullptr) {
    // What the specification promises of every adapter.
    cap(limits.maxBufferSize, 256 << 20);
    cap(limits.maxStorageBufferBindingSize, 128 << 20);
    cap(limits.maxStorageBuffersPerShaderStage, 8);
    cap(limits.maxComputeWorkgroupStorageSize, 16 << 10);
  }
  return limits;
}

Adapter described(WGPUAdapter handle) {
  WGPUAdapterInfo info{};
  wgpu().wgpuAdapterGetInfo(handle, &info);
  const char* api = info.backendType == WGPUBackendType_Vulkan  ? "Vulkan"
                    : info.backendType == WGPUBackendType_Metal ? "Metal"
                                                                : "Direct3D 12";
  Adapter adapter{handle, std::string(view_of(info.device)), api, info.adapterType,
                  usable_limits(handle)};
  wgpu().wgpuAdapterInfoFreeMembers(info);
  return adapter;
}

WGPUInstance new_instance() {
  WGPUInstanceExtras extras{};
  extras.chain.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras);
  extras.backends = WGPUInstanceBackend_Primary;
  extras.flags = WGPUInstanceFlag_DiscardHalLabels;
  WGPUInstanceDescriptor descriptor{};
  descriptor.nextInChain = &extras.chain;
  return wgpu().wgpuCreateInstance(&descriptor);
}

}  // namespace

std::vector<Adapter> Adapter::find_all() {
  // A build that was not given its version says 0.
  if (const std::uint32_t version = wgpu().wgpuGetVersion() >> 24;
      version != 0 && version != wanted_version) {
    throw Error(text("wgpu-native is version ", version, ", and Plait needs ", wanted_version));
  }
  WGPUInstance instance = new_instance();
  std::vector<WGPUAdapter> handles(
      wgpu().wgpuInstanceEnumerateAdapters(instance, nullptr, nullptr));
  if (handles.empty()) throw Error("no driver of Vulkan, Metal or Direct3D 12 has an adapter");
  wgpu().wgpuInstanceEnumerateAdapters(instance, nullptr, handles.data());

  std::vector<Adapter> adapters;
  std::ranges::transform(handles, std::back_inserter(adapters), described);
  if (!std::ranges::all_of(adapters, &Adapter::is_cpu)) {
    std::erase_if(adapters, [](const Adapter& adapter) { return adapter.is_cpu(); });
  }
  // Discrete GPUs, then integrated ones.
  std::ranges::stable_sort(adapters, {}, &Adapter::type);
  return adapters;
}

}  // namespace plait::detail::webgpu
