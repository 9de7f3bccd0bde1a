#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "core/buffer_cache.hpp"

namespace plait::detail {

class BufferPool;

/// Kernel launches that a device has recorded with their arguments, such as a CUDA graph.
class Recording {
 public:
  virtual ~Recording() = default;
  /// Queues them on the current stream.
  virtual void replay() = 0;
};

/// One device's memory and queues: the half of a back end that runs no kernel. Runtimes are never
/// destroyed, so that tensors in static variables can outlive `main`.
class Runtime {
 public:
  Runtime(std::string_view type, int index);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  virtual ~Runtime() = default;

  static Runtime& of(Device device) { return *device.runtime_; }
  Device device() { return Device(*this); }
  std::string_view type() const { return type_; }
  int index() const { return index_; }
  BufferCache& cache() { return cache_; }

  /// The stream that this thread's work goes to; null is the device's default.
  void* current_stream() const;
  void set_current_stream(void* stream) const;
  /// What lends this thread its new buffers in place of the cache, or null.
  BufferPool* current_pool() const;
  void set_current_pool(BufferPool* pool) const;

  virtual DeviceInfo info() = 0;
  /// Whether buffers are addresses that the host can read.
  virtual bool is_host() const { return false; }

  /// A buffer, which only this runtime need understand, or null if there is no room.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void deallocate(void* buffer, std::size_t bytes) noexcept = 0;
  /// Copies in the order of the current stream. `source` may be reused on return.
  virtual void upload(const void* source, void* buffer, std::size_t offset, std::size_t bytes) = 0;
  /// Copies in the order of the current stream, and waits.
  virtual void download(void* buffer, std::size_t offset, std::size_t bytes, void* destination) = 0;

  /// As `upload`, but it never waits for the work before it.
  virtual void upload_without_waiting(const void* source, void* buffer, std::size_t offset,
                                      std::size_t bytes) {
    upload(source, buffer, offset, bytes);
  }

  // The defaults below suit a device that finishes each call before it returns.

  /// Waits for every stream.
  virtual void wait_idle() {}
  /// Throws, once, an error that finished work has reported.
  virtual void raise_deferred_error() {}
  virtual std::shared_ptr<void> create_stream() { return nullptr; }
  virtual void wait_for_stream(void* /*stream*/) {}
  virtual std::shared_ptr<void> create_event() { return nullptr; }
  virtual void record_event(void* /*event*/, void* /*stream*/) {}
  virtual void queue_wait_for_event(void* /*event*/, void* /*stream*/) {}
  virtual void wait_for_event(void* /*event*/) {}

  /// When the current stream gets this far. By default it waits for the device and reads a clock.
  virtual std::shared_ptr<void> mark_time();
  /// Waits for both marks.
  virtual double seconds_between(void* earlier, void* later);

  // Compiled functions and graphs replay through these. Without them, they run their primitives one
  // by one. `work` runs primitives of this device on this thread, and may be called more than once.

  virtual bool can_record() const { return false; }
  /// Calls `work`, whose kernels are written down and not run. Throws the reason if it does what
  /// cannot be recorded, such as a copy to or from the host, or a wait. The recording is replayed
  /// only while each buffer that it used, or that `work` allocated, has that purpose again; a
  /// handle must not be reissued meanwhile. A replay runs no host code, so `work` must neither
  /// trust nor fill a cache of device contents.
  virtual std::unique_ptr<Recording> record_work(const std::function<void()>& work);
  /// May compile all the kernels that `work` will need, together, without running any.
  virtual void prepare_work(const std::function<void()>& /*work*/) {}

  /// Makes later work in `waiter` wait for the work now in `stream`.
  void order_after(void* waiter, void* stream);

 private:
  std::string_view type_;
  int index_;
  std::size_t serial_;
  BufferCache cache_{*this};
};

}  // namespace plait::detail
