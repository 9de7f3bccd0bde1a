#include "core/runtime.hpp"

#include <array>
#include <atomic>
#include <ostream>

#include "core/errors.hpp"

namespace plait {
namespace detail {
namespace {

constexpr std::size_t max_devices = 64;
std::atomic<std::size_t> runtime_count{0};
thread_local std::array<void*, max_devices> current_streams{};

}  // namespace

Runtime::Runtime(std::string_view type, int index)
    : type_(type), index_(index), serial_(runtime_count++) {
  if (serial_ >= max_devices) fail<ValueError>("Device", "more than ", max_devices, " are in use");
}

void* Runtime::current_stream() const { return current_streams[serial_]; }
void Runtime::set_current_stream(void* stream) const { current_streams[serial_] = stream; }

void Runtime::order_after(void* waiter, void* stream) {
  if (waiter == stream) return;
  const std::shared_ptr<void> event = create_event();
  record_event(event.get(), stream);
  queue_wait_for_event(event.get(), waiter);
}

}  // namespace detail

std::string_view Device::type() const { return runtime_->type(); }
int Device::index() const { return runtime_->index(); }

std::string Device::name() const {
  return index() == 0 ? std::string(type()) : detail::text(type(), ':', index());
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << device.name(); }

}  // namespace plait
