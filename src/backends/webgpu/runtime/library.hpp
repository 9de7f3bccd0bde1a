#pragma once

// wgpu-native, opened on first use so that one binary also starts where it is missing.

#include <wgpu.h>

#include <memory>
#include <string_view>

#include "platform/shared_library.hpp"

namespace plait::detail::webgpu {

struct Wgpu : SharedLibrary {
#ifdef __APPLE__
  Wgpu() : SharedLibrary("libwgpu_native.dylib", "wgpu-native") {}
#else
  Wgpu() : SharedLibrary("libwgpu_native.so", "wgpu-native") {}
#endif

  PLAIT_IMPORT(wgpuGetVersion);
  PLAIT_IMPORT(wgpuCreateInstance);
  PLAIT_IMPORT(wgpuInstanceEnumerateAdapters);
  PLAIT_IMPORT(wgpuAdapterGetInfo);
  PLAIT_IMPORT(wgpuAdapterInfoFreeMembers);
  PLAIT_IMPORT(wgpuAdapterGetLimits);
  PLAIT_IMPORT(wgpuAdapterRequestDevice);
  PLAIT_IMPORT(wgpuDeviceGetQueue);
  PLAIT_IMPORT(wgpuDevicePoll);
  PLAIT_IMPORT(wgpuDeviceCreateBuffer);
  PLAIT_IMPORT(wgpuDeviceCreateShaderModule);
  PLAIT_IMPORT(wgpuDeviceCreateBindGroupLayout);
  PLAIT_IMPORT(wgpuDeviceCreatePipelineLayout);
  PLAIT_IMPORT(wgpuDeviceCreateComputePipeline);
  PLAIT_IMPORT(wgpuDeviceCreateBindGroup);
  PLAIT_IMPORT(wgpuDeviceCreateCommandEncoder);
  PLAIT_IMPORT(wgpuBufferMapAsync);
  PLAIT_IMPORT(wgpuBufferGetConstMappedRange);
  PLAIT_IMPORT(wgpuBufferUnmap);
  PLAIT_IMPORT(wgpuCommandEncoderBeginComputePass);
  PLAIT_IMPORT(wgpuCommandEncoderCopyBufferToBuffer);
  PLAIT_IMPORT(wgpuCommandEncoderFinish);
  PLAIT_IMPORT(wgpuComputePassEncoderSetPipeline);
  PLAIT_IMPORT(wgpuComputePassEncoderSetBindGroup);
  PLAIT_IMPORT(wgpuComputePassEncoderDispatchWorkgroups);
  PLAIT_IMPORT(wgpuComputePassEncoderEnd);
  PLAIT_IMPORT(wgpuQueueWriteBuffer);
  PLAIT_IMPORT(wgpuQueueSubmitForIndex);
  PLAIT_IMPORT(wgpuQueueOnSubmittedWorkDone);
  PLAIT_IMPORT(wgpuBufferRelease);
  PLAIT_IMPORT(wgpuShaderModuleRelease);
  PLAIT_IMPORT(wgpuBindGroupLayoutRelease);
  PLAIT_IMPORT(wgpuPipelineLayoutRelease);
  PLAIT_IMPORT(wgpuComputePipelineRelease);
  PLAIT_IMPORT(wgpuBindGroupRelease);
  PLAIT_IMPORT(wgpuCommandEncoderRelease);
  PLAIT_IMPORT(wgpuComputePassEncoderRelease);
  PLAIT_IMPORT(wgpuCommandBufferRelease);
};

/// Throws `ValueError`, saying what is missing, if the library cannot be opened.
inline const Wgpu& wgpu() { return library<Wgpu>(); }

/// An object of the library, made with the function that releases it.
template <class Pointer>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, void (*)(Pointer)>;

inline std::string_view view_of(WGPUStringView string) {
  if (string.data == nullptr) return {};
  return string.length == WGPU_STRLEN ? string.data : std::string_view(string.data, string.length);
}

}  // namespace plait::detail::webgpu
