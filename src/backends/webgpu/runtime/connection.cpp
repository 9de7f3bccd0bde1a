#include "backends/webgpu/runtime/connection.hpp"

#include <utility>

#include "platform/errors.hpp"

namespace plait::detail::webgpu {
namespace {

/// `WGPUBindGroupLayoutEntry`, into whose middle version 29 has put the size of an array.
template <int version>
struct LayoutEntry {
  struct Stages {
    WGPUShaderStage visibility = WGPUShaderStage_Compute;
  };
  struct StagesAndSize : Stages {
    std::uint32_t array_size = 0;
  };

  const void* next = nullptr;
  std::uint32_t binding = 0;
  std::conditional_t<version == 27, Stages, StagesAndSize> stages{};
  WGPUBufferBindingLayout buffer{};
  WGPUSamplerBindingLayout sampler{};
  WGPUTextureBindingLayout texture{};
  WGPUStorageTextureBindingLayout storage_texture{};
};
static_assert(sizeof(WGPUBindGroupLayoutEntry) == sizeof(LayoutEntry<27>) ||
                  sizeof(WGPUBindGroupLayoutEntry) == sizeof(LayoutEntry<29>),
              "Plait needs the headers of wgpu-native 27 or 29");

template <int version>
WGPUBindGroupLayout new_group_layout(WGPUDevice device, const Windows& windows) {
  std::vector<LayoutEntry<version>> entries{
      {.buffer = {nullptr, WGPUBufferBindingType_Uniform, /*hasDynamicOffset=*/1, 0}}};
  for (const Window& window : windows) {
    const auto type =
        window.is_written ? WGPUBufferBindingType_Storage : WGPUBufferBindingType_ReadOnlyStorage;
    entries.push_back(
        {.binding = static_cast<std::uint32_t>(entries.size()), .buffer = {nullptr, type, 0, 0}});
  }
  const WGPUBindGroupLayoutDescriptor descriptor{
      nullptr, {}, entries.size(), reinterpret_cast<WGPUBindGroupLayoutEntry*>(entries.data())};
  return wgpu().wgpuDeviceCreateBindGroupLayout(device, &descriptor);
}

WGPUBindGroupEntry group_entry(std::size_t binding, const Window& window) {
  WGPUBindGroupEntry entry{};
  entry.binding = binding;
  entry.buffer = window.buffer->handle.get();
  entry.offset = window.offset;
  entry.size = window.bytes;
  return entry;
}

}  // namespace

// wgpu-native runs each callback before the call that caused it returns.
Connection::Connection(const Adapter& adapter) {
  WGPUDeviceDescriptor descriptor{};
  descriptor.requiredLimits = &adapter.limits;
  descriptor.uncapturedErrorCallbackInfo.userdata1 = &failure_;
  descriptor.uncapturedErrorCallbackInfo.callback = [](const WGPUDevice*, WGPUErrorType type,
                                                       WGPUStringView message, void* to, void*) {
    auto& failure = *static_cast<std::optional<Failure>*>(to);
    if (!failure) failure = Failure{type, std::string(view_of(message))};
  };
  descriptor.deviceLostCallbackInfo.mode = WGPUCallbackMode_AllowSpontaneous;
  descriptor.deviceLostCallbackInfo.userdata1 = &loss_;
  descriptor.deviceLostCallbackInfo.callback = [](const WGPUDevice*, WGPUDeviceLostReason,
                                                  WGPUStringView message, void* to, void*) {
    *static_cast<std::optional<std::string>*>(to) = view_of(message);
  };

  std::string refusal;
  const auto on_answer = [](WGPURequestDeviceStatus, WGPUDevice device, WGPUStringView message,
                            void* to, void* reason) {
    *static_cast<WGPUDevice*>(to) = device;
    *static_cast<std::string*>(reason) = view_of(message);
  };
  wgpu().wgpuAdapterRequestDevice(adapter.handle, &descriptor,
                                  {nullptr, WGPUCallbackMode_AllowSpontaneous, on_answer,
                                   static_cast<void*>(&device_), &refusal});
  if (device_ == nullptr) fail<Error>("webgpu", adapter.name, " could not be opened: ", refusal);
}

void Connection::check(const char* function) {
  if (loss_) fail<Error>(function, "the WebGPU device was lost: ", *loss_);
  if (!failure_) return;
  const Failure failure = *std::exchange(failure_, std::nullopt);
  // wgpu-native sometimes reports a lost device or a lack of memory as a validation error, so only
  // the message tells them apart.
  const auto says = [&](const char* words) {
    return failure.message.find(words) != std::string::npos;
  };
  if (says("device is lost")) {
    loss_ = failure.message;
    return check(function);
  }
  if (failure.type == WGPUErrorType_OutOfMemory || says("Not enough memory")) {
    fail<MemoryError>(function, "WebGPU is out of memory");
  }
  fail<Error>(function, "WebGPU error: ", failure.message);
}

std::unique_ptr<Buffer> Connection::new_buffer(std::size_t bytes, WGPUBufferUsage usage) {
  WGPUBufferDescriptor descriptor{};
  descriptor.usage = usage;
  descriptor.size = bytes;
  Owned<WGPUBuffer> handle(wgpu().wgpuDeviceCreateBuffer(device_, &descriptor),
                           wgpu().wgpuBufferRelease);
  try {
    check("allocate");
  } catch (const MemoryError&) {
    return nullptr;
  }
  return std::make_unique<Buffer>(Buffer{std::move(handle), bytes});
}

std::unique_ptr<Buffer> Connection::new_staging_buffer(std::size_t bytes, WGPUBufferUsage usage) {
  auto buffer = new_buffer(bytes, usage | WGPUBufferUsage_CopyDst);
  if (buffer == nullptr) fail<MemoryError>("webgpu", "no memory is left for copies");
  return buffer;
}

Pipeline Connection::new_pipeline(const std::string& source, const Windows& windows,
                                  const char* function) {
  WGPUShaderSourceWGSL wgsl{{nullptr, WGPUSType_ShaderSourceWGSL}, {source.data(), source.size()}};
  const WGPUShaderModuleDescriptor shader_descriptor{&wgsl.chain, {}};
  const Owned<WGPUShaderModule> shader(
      wgpu().wgpuDeviceCreateShaderModule(device_, &shader_descriptor),
      wgpu().wgpuShaderModuleRelease);
  check(function);

  WGPUBindGroupLayout group = wgpu().version == 27 ? new_group_layout<27>(device_, windows)
                                                   : new_group_layout<29>(device_, windows);
  Owned<WGPUBindGroupLayout> group_layout(group, wgpu().wgpuBindGroupLayoutRelease);
  Extended<WGPUPipelineLayoutDescriptor> layout_descriptor{};
  layout_descriptor.bindGroupLayoutCount = 1;
  layout_descriptor.bindGroupLayouts = &group;
  const Owned<WGPUPipelineLayout> layout(
      wgpu().wgpuDeviceCreatePipelineLayout(device_, &layout_descriptor),
      wgpu().wgpuPipelineLayoutRelease);
  check(function);

  WGPUComputePipelineDescriptor descriptor{};
  descriptor.layout = layout.get();
  descriptor.compute.module = shader.get();
  descriptor.compute.entryPoint = {"main", WGPU_STRLEN};
  Owned<WGPUComputePipeline> handle(wgpu().wgpuDeviceCreateComputePipeline(device_, &descriptor),
                                    wgpu().wgpuComputePipelineRelease);
  check(function);
  return {std::move(group_layout), std::move(handle)};
}

Owned<WGPUBindGroup> Connection::new_bind_group(const Pipeline& pipeline, const Buffer& uniforms,
                                                const Windows& windows, const char* function) {
  std::vector entries{group_entry(0, {&uniforms, 0, uniform_bytes, false})};
  for (const Window& window : windows) entries.push_back(group_entry(entries.size(), window));
  const WGPUBindGroupDescriptor descriptor{
      nullptr, {}, pipeline.layout.get(), entries.size(), entries.data()};
  Owned<WGPUBindGroup> group(wgpu().wgpuDeviceCreateBindGroup(device_, &descriptor),
                             wgpu().wgpuBindGroupRelease);
  check(function);
  return group;
}

}  // namespace plait::detail::webgpu
