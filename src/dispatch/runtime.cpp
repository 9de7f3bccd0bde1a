#include "plait/runtime.hpp"

#include "core/runtime.hpp"
#include "platform/errors.hpp"

namespace plait {
namespace {

using detail::Runtime;

void* handle_on(Device device, const Stream& stream) {
  if (stream.device() != device) {
    detail::fail<ValueError>("Event", "the event is on ", device, " and the stream on ",
                             stream.device());
  }
  return stream.native_handle();
}

}  // namespace

DeviceInfo device_info(Device device) { return Runtime::of(device).info(); }

void synchronize(Device device) {
  Runtime::of(device).wait_idle();
  Runtime::of(device).raise_deferred_error();
}

MemoryStats memory_stats(Device device) { return Runtime::of(device).cache().stats(); }
void reset_memory_stats(Device device) { Runtime::of(device).cache().reset_stats(); }
void empty_cache(Device device) { Runtime::of(device).cache().clear(); }

void empty_cache() {
  for (const Device device : devices({.software = true})) empty_cache(device);
}

void set_memory_limit(std::optional<std::int64_t> bytes, Device device) {
  if (bytes && *bytes < 0) detail::fail<ValueError>("set_memory_limit", *bytes, " is negative");
  Runtime::of(device).cache().set_limit(bytes);
}

FrozenAllocations::FrozenAllocations(Device device) : device_(device) {
  Runtime::of(device).cache().freeze();
}

FrozenAllocations::~FrozenAllocations() { Runtime::of(device_).cache().thaw(); }

Stream::Stream(Device device) : Stream(device, Runtime::of(device).create_stream()) {}

Stream::Stream(Device device, std::shared_ptr<void> handle)
    : device_(device), handle_(std::move(handle)) {}

Stream Stream::current(Device device) { return wrap(Runtime::of(device).current_stream(), device); }

Stream Stream::wrap(void* handle, Device device) {
  return {device, std::shared_ptr<void>(std::shared_ptr<void>(), handle)};
}

void Stream::synchronize() const {
  Runtime::of(device_).wait_for_stream(native_handle());
  Runtime::of(device_).raise_deferred_error();
}

StreamScope::StreamScope(Stream stream)
    : stream_(std::move(stream)), previous_(Runtime::of(stream_.device()).current_stream()) {
  Runtime::of(stream_.device()).set_current_stream(stream_.native_handle());
}

StreamScope::~StreamScope() { Runtime::of(stream_.device()).set_current_stream(previous_); }

Event::Event(Device device) : device_(device), handle_(Runtime::of(device).create_event()) {}

void Event::record() const { record(Stream::current(device_)); }

void Event::record(const Stream& stream) const {
  Runtime::of(device_).record_event(handle_.get(), handle_on(device_, stream));
}

void Event::wait() const { wait(Stream::current(device_)); }

void Event::wait(const Stream& stream) const {
  Runtime::of(device_).queue_wait_for_event(handle_.get(), handle_on(device_, stream));
}

void Event::synchronize() const {
  Runtime::of(device_).wait_for_event(handle_.get());
  Runtime::of(device_).raise_deferred_error();
}

}  // namespace plait
