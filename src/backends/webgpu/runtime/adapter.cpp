#include "backends/webgpu/runtime/adapter.hpp"

#include <algorithm>
#include <cstdlib>

#include "platform/errors.hpp"

namespace plait::detail::webgpu {
namespace {

/// Shaders count bytes in 32 bits.
constexpr std::uint64_t largest_buffer = (std::uint64_t{1} << 32) - (2 << 20);
/// Metal has 31 slots for buffers. The uniforms take one, and wgpu's table of lengths another.
constexpr std::uint64_t metal_storage_buffers = 29;

bool is_portable() { return std::getenv("PLAIT_WEBGPU_PORTABLE") != nullptr; }

Extended<WGPULimits> usable_limits(WGPUAdapter adapter, WGPUBackendType api) {
  Extended<WGPULimits> limits{};
  wgpu().wgpuAdapterGetLimits(adapter, &limits);
  const auto cap = [](auto& limit, std::uint64_t most) {
    if (limit > most) limit = most;
  };
  cap(limits.maxBufferSize, largest_buffer);
  cap(limits.maxStorageBuffersPerShaderStage, limits.maxBindingsPerBindGroup - 1);
  cap(limits.maxComputeWorkgroupsPerDimension, 65535);
  if (api == WGPUBackendType_Metal)
    cap(limits.maxStorageBuffersPerShaderStage, metal_storage_buffers);
  if (is_portable()) {
    // What the specification promises of every adapter.
    cap(limits.maxBufferSize, 256 << 20);
    cap(limits.maxStorageBufferBindingSize, 128 << 20);
    cap(limits.maxStorageBuffersPerShaderStage, 8);
    cap(limits.maxComputeWorkgroupStorageSize, 16 << 10);
  }
  return limits;
}

/// A weak discrete GPU takes about a quarter of a second for each, and so does a weak integrated
/// one.
Adapter::Slice slice_for(WGPUAdapterType type) {
  if (is_portable()) return {.steps = 0x1p22, .least_workgroups = 3};
  if (type == WGPUAdapterType_DiscreteGPU) return {.steps = 0x1p37, .least_workgroups = 256};
  return {.steps = 0x1p34, .least_workgroups = 32};
}

Adapter described(WGPUAdapter handle) {
  Extended<WGPUAdapterInfo> info{};
  wgpu().wgpuAdapterGetInfo(handle, &info);
  const char* api = info.backendType == WGPUBackendType_Vulkan  ? "Vulkan"
                    : info.backendType == WGPUBackendType_Metal ? "Metal"
                                                                : "Direct3D 12";
  Adapter adapter{
      handle,           std::string(view_of(info.device)),       api,
      info.adapterType, usable_limits(handle, info.backendType), slice_for(info.adapterType)};
  wgpu().wgpuAdapterInfoFreeMembers(info);
  return adapter;
}

WGPUInstance new_instance() {
  Extended<WGPUInstanceExtras> extras{};
  // The versions give `WGPUSType_InstanceExtras` different numbers.
  extras.chain.sType = static_cast<WGPUSType>(wgpu().version == 27 ? 0x30006 : 0x30004);
  extras.backends = WGPUInstanceBackend_Primary;
  extras.flags = WGPUInstanceFlag_DiscardHalLabels;
  Extended<WGPUInstanceDescriptor> descriptor{};
  descriptor.nextInChain = &extras.chain;
  return wgpu().wgpuCreateInstance(&descriptor);
}

}  // namespace

std::vector<Adapter> Adapter::find_all() {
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
