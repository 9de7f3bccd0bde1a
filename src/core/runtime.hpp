#pragma once

#include <memory>
#include <string_view>

#include "core/buffer_cache.hpp"

namespace plait::detail {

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

  /// Makes later work in `waiter` wait for the work now in `stream`.
  void order_after(void* waiter, void* stream);

 private:
  std::string_view type_;
  int index_;
  std::size_t serial_;
  BufferCache cache_{*this};
};

}  // namespace plait::detail
