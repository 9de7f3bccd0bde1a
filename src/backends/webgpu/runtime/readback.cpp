#include "backends/webgpu/runtime/readback.hpp"

#include <utility>

#include "platform/errors.hpp"

namespace plait::detail::webgpu {

Readback::Readback(Connection& connection, std::size_t bytes)
    : staging_(connection.new_staging_buffer(bytes, WGPUBufferUsage_MapRead)) {}

void Readback::clear() {
  if (std::exchange(is_mapped_, false)) wgpu().wgpuBufferUnmap(staging_->handle.get());
  mapping_ = nullptr;
  filled_ = 0;
}

std::size_t Readback::add(WGPUCommandEncoder encoder, const Buffer& source, std::size_t offset,
                          std::size_t bytes) {
  wgpu().wgpuCommandEncoderCopyBufferToBuffer(encoder, source.handle.get(), offset,
                                              staging_->handle.get(), filled_, bytes);
  return std::exchange(filled_, filled_ + bytes);
}

void Readback::request(WGPUSubmissionIndex submission) {
  const auto on_mapped = [](WGPUMapAsyncStatus status, WGPUStringView, void* self, void*) {
    static_cast<Readback*>(self)->is_on_its_way_ = false;
    static_cast<Readback*>(self)->is_mapped_ = status == WGPUMapAsyncStatus_Success;
  };
  submission_ = submission;
  is_on_its_way_ = true;
  wgpu().wgpuBufferMapAsync(staging_->handle.get(), WGPUMapMode_Read, 0, filled_,
                            {nullptr, WGPUCallbackMode_AllowSpontaneous, on_mapped, this, nullptr});
}

const std::byte* Readback::bytes() {
  if (!is_mapped_) fail<Error>("read", "WebGPU could not map a buffer");
  if (mapping_ == nullptr)
    mapping_ = wgpu().wgpuBufferGetConstMappedRange(staging_->handle.get(), 0, filled_);
  return static_cast<const std::byte*>(mapping_);
}

}  // namespace plait::detail::webgpu
