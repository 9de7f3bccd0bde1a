#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "plait/device.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// Sets how many threads CPU kernels use; by default `PLAIT_NUM_THREADS`, or else every core that
/// the process may run on. Results do not depend on it. Throws `ValueError` below 1.
void set_num_threads(int count);
/// How many threads CPU kernels use.
int get_num_threads();

/// Sets whether GPU results repeat bit for bit, which slows scatters and attention's gradient.
void set_deterministic(bool enabled);
/// Whether GPU results repeat bit for bit.
bool is_deterministic();

/// Sets what iterative solvers and eigensolvers call about ten times a second, on their own thread,
/// or null for nothing. What it throws ends the solve. Python sets it, so that Ctrl-C is heeded.
void set_interrupt_check(void (*check)());

/// What `device_info` returns.
struct DeviceInfo {
  std::string name;
  /// The SIMD level in use on a CPU, such as `"AVX2"`; the compute capability of a CUDA GPU; the
  /// API beneath WebGPU.
  std::string capability;
  /// WebGPU does not tell either, so there both are the size of the largest buffer.
  std::int64_t free_memory;
  std::int64_t total_memory;
};

/// Describes a device.
DeviceInfo device_info(Device device = {});

/// Waits for all work on the device. Throws what that work found, such as an `IndexError`.
void synchronize(Device device = {});

/// What `memory_stats` returns. Sizes are as the allocator rounds them.
struct MemoryStats {
  /// Held by tensors now.
  std::int64_t live_bytes = 0;
  /// The most that `live_bytes` has been.
  std::int64_t peak_bytes = 0;
  /// Free, and kept for reuse.
  std::int64_t cached_bytes = 0;
  /// The sum of all allocations.
  std::int64_t total_bytes = 0;
  std::int64_t allocations = 0;
  std::int64_t live_allocations = 0;
};

/// The device's memory counters.
MemoryStats memory_stats(Device device = {});
/// Restarts `peak_bytes`, `total_bytes` and `allocations`.
void reset_memory_stats(Device device = {});
/// Returns the device's cached memory to the system.
void empty_cache(Device device);
/// Returns every device's cached memory to the system.
void empty_cache();
/// Bounds the device's live and cached memory together, or lifts the bound. An allocation past it
/// throws `MemoryError`. Throws `ValueError` for a negative size.
void set_memory_limit(std::optional<std::int64_t> bytes, Device device = {});

/// A scope in which asking the system for memory on a device, from any thread, throws
/// `MemoryError`. Cached memory still serves.
class [[nodiscard]] FrozenAllocations {
 public:
  explicit FrozenAllocations(Device device);
  FrozenAllocations(const FrozenAllocations&) = delete;
  FrozenAllocations& operator=(const FrozenAllocations&) = delete;
  ~FrozenAllocations();

 private:
  Device device_;
};

/// A scope in which asking the system for memory is an error:
/// `const auto scope = freeze_allocations(device);`.
inline FrozenAllocations freeze_allocations(Device device = {}) {
  return FrozenAllocations(device);
}

/// A queue of work on a device. On the CPU work is done at once, and streams change nothing.
class Stream {
 public:
  /// A new stream.
  explicit Stream(Device device);
  /// The stream that this thread's work on `device` goes to.
  static Stream current(Device device);
  /// A stream of the host program, such as a `cudaStream_t`. It must outlive the tensors it
  /// touches.
  static Stream wrap(void* handle, Device device);

  /// Where its work runs.
  Device device() const { return device_; }
  /// The driver's handle, such as a `cudaStream_t`.
  void* native_handle() const { return handle_.get(); }
  /// Waits for the stream's work. Throws as `plait::synchronize` does.
  void synchronize() const;

  friend bool operator==(const Stream&, const Stream&) = default;

 private:
  Stream(Device device, std::shared_ptr<void> handle);

  Device device_;
  std::shared_ptr<void> handle_;
};

/// A scope in which a stream is this thread's current one on its device.
class [[nodiscard]] StreamScope {
 public:
  explicit StreamScope(Stream stream);
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope();

 private:
  Stream stream_;
  void* previous_;
};

/// A point in a stream's work. One that was never recorded counts as reached.
class Event {
 public:
  /// An event for the streams of `device`.
  explicit Event(Device device);

  /// Marks the end of the work now in the current stream.
  void record() const;
  /// Marks the end of the work now in `stream`. Throws `ValueError` if it is on another device.
  void record(const Stream& stream) const;
  /// Makes later work in the current stream wait for the mark.
  void wait() const;
  /// Makes later work in `stream` wait for the mark. Throws `ValueError` if it is on another
  /// device.
  void wait(const Stream& stream) const;
  /// Waits for the mark. Throws as `plait::synchronize` does.
  void synchronize() const;

 private:
  Device device_;
  std::shared_ptr<void> handle_;
};

}  // namespace plait
#pragma GCC visibility pop
