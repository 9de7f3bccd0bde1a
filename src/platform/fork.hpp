#pragma once

// A child of `fork` has only the thread that forked, and cannot use the parent's GPU drivers.

#include <atomic>

namespace plait::detail {

/// Makes each `fork` call `lock` before it and `unlock` after it, in both processes, so that a
/// child never finds the lock held by a thread that it lacks. Its holders must take no other lock.
void hold_across_fork(void* mutex, void (*lock)(void*), void (*unlock)(void*));

/// The mutex must never be destroyed.
template <class Mutex>
void hold_across_fork(Mutex& mutex) {
  hold_across_fork(
      &mutex, [](void* held) { static_cast<Mutex*>(held)->lock(); },
      [](void* held) { static_cast<Mutex*>(held)->unlock(); });
}

/// A driver, which serves only the process that started it.
class GpuDriver {
 public:
  explicit constexpr GpuDriver(const char* name) noexcept : name_(name) {}

  void note_started() { is_started_ = true; }
  void note_fork() { is_inherited_ = is_started_; }
  bool is_inherited() const { return is_inherited_; }
  /// Throws `ValueError` if it is inherited.
  void require_own() const {
    if (is_inherited_) [[unlikely]]
      refuse();
  }

 private:
  [[noreturn]] void refuse() const;

  const char* name_;
  std::atomic<bool> is_started_{false};
  bool is_inherited_ = false;
};

inline constinit GpuDriver cuda_driver("CUDA");
inline constinit GpuDriver webgpu_driver("WebGPU");

}  // namespace plait::detail
