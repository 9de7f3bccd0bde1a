#include "backends/webgpu/runtime/queue.hpp"

#include <bit>
#include <cstring>

namespace plait::detail::webgpu {
namespace {

/// Batches double from the first to the last of these sizes. So an idle GPU starts soon, and a busy
/// one pays for few submissions.
constexpr std::size_t first_batch = 4;
constexpr std::size_t doublings = 4;
constexpr std::size_t most_in_flight = 16;
constexpr std::size_t batch_uniform_bytes = 128 << 10;
constexpr std::size_t most_bind_groups = 8192;
/// Copies pass through memory of the driver's, in pieces of this size.
constexpr std::size_t piece_bytes = 32 << 20;

}  // namespace

std::size_t Queue::Hash::operator()(const Bound& bound) const {
  auto hash = reinterpret_cast<std::uintptr_t>(bound.pipeline);
  for (const Window& window : bound.windows) {
    hash = hash * 1000003 + reinterpret_cast<std::uintptr_t>(window.buffer) + window.offset;
  }
  return hash;
}

Queue::Queue(const Adapter& adapter)
    : connection_(adapter),
      queue_(wgpu().wgpuDeviceGetQueue(connection_.device())),
      uniform_alignment_(adapter.limits.minUniformBufferOffsetAlignment),
      spinning_time_(adapter.is_cpu() ? 20 : 1000),
      uniforms_(own_buffer(batch_uniform_bytes + 2 * uniform_bytes, WGPUBufferUsage_Uniform)) {}

std::unique_ptr<Buffer> Queue::own_buffer(std::size_t bytes, WGPUBufferUsage usage) {
  auto buffer = connection_.new_buffer(bytes, usage | WGPUBufferUsage_CopyDst);
  if (buffer == nullptr) fail<MemoryError>("webgpu", "no memory is left for copies");
  return buffer;
}

Buffer* Queue::allocate(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const std::unique_ptr<Buffer> made = connection_.new_buffer(
      bytes, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst);
  if (made == nullptr) return nullptr;
  const auto vacant = std::ranges::find_if(buffers_, [&](const Buffer& buffer) {
    return buffer.handle == nullptr && buffer.bytes == bytes;
  });
  if (vacant == buffers_.end()) return &buffers_.emplace_back(std::move(*made));
  return &(*vacant = std::move(*made));
}

void Queue::deallocate(Buffer& buffer) noexcept {
  const std::scoped_lock lock(mutex_);
  // Cached bind groups would keep the memory alive, and mistake the next buffer at this address for
  // this one.
  bind_groups_.clear();
  buffer.handle.reset();
}

void Queue::write(const Buffer& buffer, std::size_t offset, std::span<const std::byte> source) {
  constexpr const char* function = "to_device";
  const std::scoped_lock lock(mutex_);
  // A write goes before the next submission, so the batch must go first.
  if (batch_size_ > 0) submit(function);
  for (std::size_t done = 0; done < source.size(); done += piece_bytes) {
    if (uploaded_ >= 4 * piece_bytes) finish(function);
    const std::size_t bytes = std::min(piece_bytes, source.size() - done);
    wgpu().wgpuQueueWriteBuffer(queue_, buffer.handle.get(), offset + done, &source[done], bytes);
    connection_.check(function);
    uploaded_ += bytes;
  }
}

void Queue::read(const Buffer& buffer, std::size_t offset, std::span<std::byte> destination) {
  const std::scoped_lock lock(mutex_);
  // Only whole words can be copied.
  const std::size_t skipped = offset % 4;
  for (std::size_t done = 0; done < destination.size();) {
    const std::size_t bytes = std::min(piece_bytes - 4, destination.size() - done);
    const std::size_t copied = round_up(skipped + bytes, 4);
    if (staging_ == nullptr || staging_->bytes < copied) {
      staging_ = own_buffer(std::bit_ceil(copied), WGPUBufferUsage_MapRead);
    }
    end_pass();
    wgpu().wgpuCommandEncoderCopyBufferToBuffer(
        encoder(), buffer.handle.get(), offset + done - skipped, staging_->handle.get(), 0, copied);
    submit("read");
    std::memcpy(&destination[done], map_staging(copied) + skipped, bytes);
    wgpu().wgpuBufferUnmap(staging_->handle.get());
    done += bytes;
  }
}

const std::byte* Queue::map_staging(std::size_t bytes) {
  std::optional<WGPUMapAsyncStatus> status;
  const auto on_mapped = [](WGPUMapAsyncStatus given, WGPUStringView, void* to, void*) {
    *static_cast<std::optional<WGPUMapAsyncStatus>*>(to) = given;
  };
  wgpu().wgpuBufferMapAsync(
      staging_->handle.get(), WGPUMapMode_Read, 0, bytes,
      {nullptr, WGPUCallbackMode_AllowSpontaneous, on_mapped, &status, nullptr});
  while (!status) drain();
  connection_.check("read");
  if (status != WGPUMapAsyncStatus_Success) fail<Error>("read", "WebGPU could not map a buffer");
  return static_cast<const std::byte*>(
      wgpu().wgpuBufferGetConstMappedRange(staging_->handle.get(), 0, bytes));
}

void Queue::wait() {
  const std::scoped_lock lock(mutex_);
  finish("synchronize");
}

void Queue::finish(const char* function) {
  connection_.check(function);
  if (batch_size_ > 0 || uploaded_ > 0) submit(function);
  if (!in_flight_.empty()) drain();
}

void Queue::drain() {
  // What a poll returns does not tell whether the work is done.
  bool is_done = false;
  const auto on_done = [](WGPUQueueWorkDoneStatus, void* flag, void*) {
    *static_cast<bool*>(flag) = true;
  };
  wgpu().wgpuQueueOnSubmittedWorkDone(
      queue_, {nullptr, WGPUCallbackMode_AllowSpontaneous, on_done, &is_done, nullptr});
  const auto until = std::chrono::steady_clock::now() + spinning_time_;
  while (!is_done) {
    const bool sleeps = std::chrono::steady_clock::now() >= until;
    wgpu().wgpuDevicePoll(connection_.device(), sleeps ? 1 : 0, nullptr);
  }
  in_flight_.clear();
  uploaded_ = 0;
}

const Pipeline& Queue::pipeline_of(const Shader& shader, const Windows& windows,
                                   const char* function) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = pipelines_.find(shader); found != pipelines_.end()) return found->second;
  Pipeline compiled = connection_.new_pipeline(shader.source(function), windows, function);
  return pipelines_.emplace(shader, std::move(compiled)).first->second;
}

WGPUBindGroup Queue::bind_group_of(const Dispatch& dispatch, const char* function) {
  const Bound key{dispatch.pipeline, dispatch.windows};
  if (const auto found = bind_groups_.find(key); found != bind_groups_.end()) {
    return found->second.get();
  }
  if (bind_groups_.size() >= most_bind_groups) bind_groups_.clear();
  auto made = connection_.new_bind_group(*key.pipeline, *uniforms_, key.windows, function);
  return bind_groups_.emplace(key, std::move(made)).first->second.get();
}

void Queue::add(const Dispatch& dispatch, const char* function) {
  const std::scoped_lock lock(mutex_);
  WGPUBindGroup bind_group = bind_group_of(dispatch, function);
  if (pass_ == nullptr) pass_.reset(wgpu().wgpuCommandEncoderBeginComputePass(encoder(), nullptr));
  const auto offset = static_cast<std::uint32_t>(4 * batch_uniforms_.size());
  batch_uniforms_.insert(batch_uniforms_.end(), dispatch.uniforms.begin(), dispatch.uniforms.end());
  batch_uniforms_.resize(round_up(batch_uniforms_.size(), uniform_alignment_ / 4));
  wgpu().wgpuComputePassEncoderSetPipeline(pass_.get(), dispatch.pipeline->handle.get());
  wgpu().wgpuComputePassEncoderSetBindGroup(pass_.get(), 0, bind_group, 1, &offset);
  wgpu().wgpuComputePassEncoderDispatchWorkgroups(pass_.get(), dispatch.grid[0], dispatch.grid[1],
                                                  1);
  if (++batch_size_ >= first_batch << std::min(in_flight_.size(), doublings) ||
      4 * batch_uniforms_.size() >= batch_uniform_bytes) {
    submit(function);
  }
}

WGPUCommandEncoder Queue::encoder() {
  if (encoder_ == nullptr) {
    encoder_.reset(wgpu().wgpuDeviceCreateCommandEncoder(connection_.device(), nullptr));
  }
  return encoder_.get();
}

void Queue::end_pass() {
  if (pass_ != nullptr) wgpu().wgpuComputePassEncoderEnd(pass_.get());
  pass_.reset();
}

void Queue::submit(const char* function) {
  end_pass();
  if (!batch_uniforms_.empty()) {
    wgpu().wgpuQueueWriteBuffer(queue_, uniforms_->handle.get(), 0, batch_uniforms_.data(),
                                4 * batch_uniforms_.size());
  }
  WGPUCommandBuffer commands = wgpu().wgpuCommandEncoderFinish(encoder(), nullptr);
  const Owned<WGPUCommandBuffer> owner(commands, wgpu().wgpuCommandBufferRelease);
  encoder_.reset();
  batch_uniforms_.clear();
  batch_size_ = 0;
  connection_.check(function);
  in_flight_.push_back(wgpu().wgpuQueueSubmitForIndex(queue_, 1, &commands));
  if (in_flight_.size() > most_in_flight) {
    wgpu().wgpuDevicePoll(connection_.device(), 1, &in_flight_.front());
    in_flight_.pop_front();
  }
}

}  // namespace plait::detail::webgpu
