#include "core/runtime.hpp"

#include <array>
#include <atomic>
#include <chrono>
#include <ostream>

#include "platform/errors.hpp"

namespace plait {
namespace detail {
namespace {

constexpr std::size_t max_devices = 64;
std::atomic<std::size_t> runtime_count{0};
thread_local std::array<void*, max_devices> current_streams{};
thread_local std::array<BufferPool*, max_devices> current_pools{};
/// Spares each allocation a look at the thread's variables, while no thread has a pool.
std::atomic<int> pools_in_use{0};
std::atomic<bool> deterministic{false};

using Instant = std::chrono::steady_clock::time_point;

}  // namespace

Runtime::Runtime(std::string_view type, int index)
    : type_(type), index_(index), serial_(runtime_count++) {
  if (serial_ >= max_devices) fail<ValueError>("Device", "more than ", max_devices, " are in use");
}

void* Runtime::current_stream() const { return current_streams[serial_]; }
void Runtime::set_current_stream(void* stream) const { current_streams[serial_] = stream; }

BufferPool* Runtime::current_pool() const {
  return pools_in_use.load(std::memory_order_relaxed) == 0 ? nullptr : current_pools[serial_];
}

void Runtime::set_current_pool(BufferPool* pool) const {
  pools_in_use += (pool != nullptr ? 1 : 0) - (current_pools[serial_] != nullptr ? 1 : 0);
  current_pools[serial_] = pool;
}

std::shared_ptr<void> Runtime::mark_time() {
  wait_idle();
  return std::make_shared<Instant>(std::chrono::steady_clock::now());
}

double Runtime::seconds_between(void* earlier, void* later) {
  const auto elapsed = *static_cast<Instant*>(later) - *static_cast<Instant*>(earlier);
  return std::chrono::duration<double>(elapsed).count();
}

void Runtime::order_after(void* waiter, void* stream) {
  if (waiter == stream) return;
  const std::shared_ptr<void> event = create_event();
  record_event(event.get(), stream);
  queue_wait_for_event(event.get(), waiter);
}

std::unique_ptr<Recording> Runtime::record_work(const std::function<void()>& /*work*/) {
  fail<Error>("replay", device(), " does not record work");
}

}  // namespace detail

void set_deterministic(bool enabled) { detail::deterministic = enabled; }
bool is_deterministic() { return detail::deterministic; }

std::string_view Device::type() const { return runtime_->type(); }
int Device::index() const { return runtime_->index(); }

std::string Device::name() const {
  return index() == 0 ? std::string(type()) : detail::text(type(), ':', index());
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << device.name(); }

}  // namespace plait
