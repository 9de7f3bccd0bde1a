#pragma once

// wgpu-native, opened on first use so that one binary also starts where it is missing.

#include <wgpu.h>

#include <array>
#include <memory>
#include <string_view>

#include "platform/shared_library.hpp"

namespace plait::detail::webgpu {

/// A structure with zeros after it, for the fields that version 29 has and 27's headers lack.
template <class Struct>
struct Extended : Struct {
  std::array<std::uint64_t, 8> later_fields{};
};

/// Versions 27 and 29 both work, whichever one's headers Plait was built with.
struct Wgpu : SharedLibrary {
  Wgpu();

  /// The major version. It is checked before the functions are looked up.
  int version = checked_version();

  PLAIT_IMPORT(wgpuCreateInstance);
  PLAIT_IMPORT(wgpuInstanceEnumerateAdapters);
  PLAIT_IMPORT(wgpuAdapterGetInfo);
  void (*wgpuAdapterInfoFreeMembers)(Extended<WGPUAdapterInfo>) =
      reinterpret_cast<decltype(wgpuAdapterInfoFreeMembers)>(symbol("wgpuAdapterInfoFreeMembers"));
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
  PLAIT_IMPORT(wgpuBufferRelease);
  PLAIT_IMPORT(wgpuShaderModuleRelease);
  PLAIT_IMPORT(wgpuBindGroupLayoutRelease);
  PLAIT_IMPORT(wgpuPipelineLayoutRelease);
  PLAIT_IMPORT(wgpuComputePipelineRelease);
  PLAIT_IMPORT(wgpuBindGroupRelease);
  PLAIT_IMPORT(wgpuCommandEncoderRelease);
  PLAIT_IMPORT(wgpuComputePassEncoderRelease);
  PLAIT_IMPORT(wgpuCommandBufferRelease);

 private:
  int checked_version() const;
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
