#pragma once

#include <chrono>
#include <deque>
#include <list>
#include <mutex>
#include <unordered_map>

#include "backends/webgpu/codegen/shader.hpp"
#include "backends/webgpu/runtime/readback.hpp"

namespace plait::detail::webgpu {

using Words = SmallVector<std::uint32_t, 64>;

/// One run of a shader, ready to be queued any number of times.
struct Dispatch {
  std::shared_ptr<const Pipeline> pipeline;
  Windows windows;
  Words uniforms;
  std::array<std::uint32_t, 2> grid{};
  /// An estimate of its work. See `Adapter::Slice`.
  double steps = 0;
};

/// Dispatches that are queued again and again. Their uniforms stay on the device.
struct DispatchList {
  std::vector<Dispatch> dispatches;
  std::shared_ptr<const Buffer> uniforms;
};

/// An index out of range. See `fault.wgsl`.
struct IndexFault {
  std::uint32_t is_set;
  std::uint32_t size;
  std::int64_t index;
  const char* function;
};

/// A device's one queue, in which the work of all threads runs in order. Dispatches wait in a batch
/// until it is full, or until something needs them done.
class Queue {
 public:
  /// A place in the queue, with the copies that were made there.
  using Mark = std::shared_ptr<Readback>;

  explicit Queue(const Adapter& adapter);

  /// Null if there is no room.
  Buffer* allocate(std::size_t bytes);
  void deallocate(Buffer& buffer) noexcept;
  /// The offset and the size are multiples of 4.
  void write(const Buffer& buffer, std::size_t offset, std::span<const std::byte> source);
  /// Waits for all queued work, or only for a mark that has a valid copy of the buffer.
  void read(const Buffer& buffer, std::size_t offset, std::span<std::byte> destination);
  void wait();

  /// Marks the end of the work so far. The small buffers that were read lately are copied there, so
  /// that a loop can read one step's result while the next step runs.
  Mark mark();
  void wait(Readback& mark);

  /// Where kernels report an `IndexFault`.
  const Buffer& fault_record() const { return *fault_record_; }
  /// Gives, once, the fault of work that has been waited for.
  std::optional<IndexFault> take_fault();

  /// The shader is compiled unless it was used lately.
  std::shared_ptr<const Pipeline> pipeline_of(const Shader& shader, const Windows& windows,
                                              const char* function);
  void add(const Dispatch& dispatch, const char* function);
  DispatchList list_of(std::vector<Dispatch> dispatches);
  void add(const DispatchList& list);

 private:
  struct Compiled {
    std::shared_ptr<const Pipeline> pipeline;
    std::uint64_t last_use;
  };
  struct Bound {
    std::shared_ptr<const Pipeline> pipeline;
    const Buffer* uniforms;
    Windows windows;

    friend bool operator==(const Bound&, const Bound&) = default;
  };
  struct Hash {
    std::size_t operator()(const Shader& shader) const { return shader.hash(); }
    std::size_t operator()(const Bound& bound) const;
  };
  /// A small buffer that the host has read, and its copy if a mark has a valid one.
  struct Watched {
    const Buffer* buffer;
    Mark mark{};
    std::size_t offset = 0;
  };

  void upload(const Buffer& buffer, std::size_t offset, std::span<const std::byte> source);
  void note_write(const Buffer& buffer);
  /// Clears a readback, and makes the fault record its first copy.
  void begin(Readback& readback);
  /// Submits the batch, and asks for the readback's copies.
  void send(Readback& readback, const char* function);
  const std::byte* await(Readback& readback, const char* function);
  void finish(const char* function);

  /// Forgets the half of the pipelines that were used longest ago.
  void evict_pipelines();
  /// Appends a dispatch's uniforms, with their padding, and returns their offset in bytes.
  std::uint32_t append_uniforms(const Dispatch& dispatch, std::vector<std::uint32_t>& words) const;
  WGPUBindGroup bind_group_of(const Dispatch& dispatch, const Buffer& uniforms,
                              const char* function);
  void encode(const Dispatch& dispatch, const Buffer& uniforms, std::uint32_t offset,
              const char* function);
  WGPUCommandEncoder encoder();
  void end_pass();
  void submit(const char* function);

  std::mutex mutex_;
  Connection connection_;
  WGPUQueue queue_;
  std::size_t uniform_alignment_;
  double slice_steps_;
  /// How long a wait polls before it sleeps, from which waking is slow.
  std::chrono::microseconds spinning_time_;
  /// A recording is replayed on whichever `Buffer`s then have the addresses that it saw. So a freed
  /// `Buffer` stays here, without its memory, and is reused for the next allocation of its size.
  std::list<Buffer> buffers_;
  /// The uniforms of a batch. Each batch overwrites them, which the queue does only after the batch
  /// before has run.
  std::unique_ptr<Buffer> uniforms_;
  std::unordered_map<Shader, Compiled, Hash> pipelines_;
  std::uint64_t pipeline_uses_ = 0;
  std::unordered_map<Bound, Owned<WGPUBindGroup>, Hash> bind_groups_;

  // The batch.
  Owned<WGPUCommandEncoder> encoder_{nullptr, wgpu().wgpuCommandEncoderRelease};
  Owned<WGPUComputePassEncoder> pass_{nullptr, wgpu().wgpuComputePassEncoderRelease};
  std::vector<std::uint32_t> batch_uniforms_;
  std::size_t batch_size_ = 0;
  double batch_steps_ = 0;

  /// The batches that have not been waited for, and the bytes uploaded since the last wait for all.
  std::deque<WGPUSubmissionIndex> in_flight_;
  std::size_t uploaded_ = 0;

  /// What reads and waits use. It grows as they need.
  std::unique_ptr<Readback> readback_;
  /// A mark is used again once it has arrived and has no other owner.
  std::vector<Mark> marks_;
  /// The one that was read last is last.
  std::vector<Watched> watched_;

  std::unique_ptr<Buffer> fault_record_;
  std::optional<IndexFault> fault_;
  /// Copies of the record up to this submission show a fault that has been taken.
  WGPUSubmissionIndex last_stale_ = 0;
  WGPUSubmissionIndex last_submission_ = 0;
};

}  // namespace plait::detail::webgpu
