#pragma once

#include <chrono>
#include <deque>
#include <list>
#include <mutex>
#include <unordered_map>

#include "backends/webgpu/codegen/shader.hpp"
#include "backends/webgpu/runtime/connection.hpp"

namespace plait::detail::webgpu {

using Words = SmallVector<std::uint32_t, 64>;

/// One run of a shader, ready to be queued any number of times.
struct Dispatch {
  const Pipeline* pipeline = nullptr;
  Windows windows;
  Words uniforms;
  std::array<std::uint32_t, 2> grid{};
  /// Whether it may report an index out of range.
  bool may_fault = false;
};

/// A device's one queue, in which the work of all threads runs in order. Dispatches wait in a batch
/// until it is full, or until something needs them done.
class Queue {
 public:
  explicit Queue(const Adapter& adapter);

  /// Null if there is no room.
  Buffer* allocate(std::size_t bytes);
  void deallocate(Buffer& buffer) noexcept;
  /// The offset and the size are multiples of 4.
  void write(const Buffer& buffer, std::size_t offset, std::span<const std::byte> source);
  /// Waits for all queued work, and then copies.
  void read(const Buffer& buffer, std::size_t offset, std::span<std::byte> destination);
  void wait();

  /// The shader is compiled if this is its first use.
  const Pipeline& pipeline_of(const Shader& shader, const Windows& windows, const char* function);
  void add(const Dispatch& dispatch, const char* function);

 private:
  struct Bound {
    const Pipeline* pipeline;
    Windows windows;

    friend bool operator==(const Bound&, const Bound&) = default;
  };
  struct Hash {
    std::size_t operator()(const Shader& shader) const { return shader.hash(); }
    std::size_t operator()(const Bound& bound) const;
  };

  std::unique_ptr<Buffer> own_buffer(std::size_t bytes, WGPUBufferUsage usage);
  WGPUBindGroup bind_group_of(const Dispatch& dispatch, const char* function);
  WGPUCommandEncoder encoder();
  void end_pass();
  void submit(const char* function);
  void finish(const char* function);
  /// Waits for what has been submitted.
  void drain();
  const std::byte* map_staging(std::size_t bytes);

  std::mutex mutex_;
  Connection connection_;
  WGPUQueue queue_;
  std::size_t uniform_alignment_;
  /// How long a wait polls before it sleeps, from which waking is slow.
  std::chrono::microseconds spinning_time_;
  /// A recording is replayed on whichever `Buffer`s then have the addresses that it saw. So a freed
  /// `Buffer` stays here, without its memory, and is reused for the next allocation of its size.
  std::list<Buffer> buffers_;
  /// The uniforms of a batch. Each batch overwrites them, which the queue does only after the batch
  /// before has run.
  std::unique_ptr<Buffer> uniforms_;
  /// The mappable buffer through which the host reads.
  std::unique_ptr<Buffer> staging_;
  std::unordered_map<Shader, Pipeline, Hash> pipelines_;
  std::unordered_map<Bound, Owned<WGPUBindGroup>, Hash> bind_groups_;

  // The batch.
  Owned<WGPUCommandEncoder> encoder_{nullptr, wgpu().wgpuCommandEncoderRelease};
  Owned<WGPUComputePassEncoder> pass_{nullptr, wgpu().wgpuComputePassEncoderRelease};
  std::vector<std::uint32_t> batch_uniforms_;
  std::size_t batch_size_ = 0;

  /// The batches that have not been waited for, and the bytes uploaded since the last wait.
  std::deque<WGPUSubmissionIndex> in_flight_;
  std::size_t uploaded_ = 0;
};

}  // namespace plait::detail::webgpu
