#include "platform/interrupt.hpp"

#include <atomic>
#include <chrono>

#include "plait/runtime.hpp"

namespace plait {
namespace {

std::atomic<void (*)()> interrupt_check{nullptr};

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void detail::check_for_interrupt() {
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point next;
  const auto check = interrupt_check.load();
  if (check == nullptr || Clock::now() < next) return;
  next = Clock::now() + std::chrono::milliseconds(100);
  check();
}

}  // namespace plait
