#pragma once

// Python's global lock. nanobind's guards do not do here, for two reasons. `fork` and the end of
// the process must wait for the threads that compute without the lock. And Python ends a daemon
// thread by unwinding its stack, which C++ frames do not survive.

#include <nanobind/nanobind.h>

#include <atomic>

namespace plait::python {

/// A scope in which other threads may run Python.
class GilRelease {
 public:
  GilRelease();
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease();

  /// Whether any thread is in such a scope, and not waiting for the lock or holding it again.
  static bool is_any_computing();
  /// For a child of `fork`.
  static void forget_other_threads();

 private:
  friend class GilAcquire;

  void release();
  void acquire();
  void link();

  /// This thread's innermost scope.
  GilRelease*& innermost_;
  GilRelease* outer_;
  /// The scopes of all threads form a list, which the lock guards. Unlike a shared count, that
  /// costs a call no atomic addition.
  GilRelease* next_ = nullptr;
  GilRelease** place_ = nullptr;
  PyThreadState* state_ = nullptr;
  std::atomic<bool> is_computing_{false};
};

/// A scope in which this thread may run Python.
class GilAcquire {
 public:
  GilAcquire();
  GilAcquire(const GilAcquire&) = delete;
  GilAcquire& operator=(const GilAcquire&) = delete;
  ~GilAcquire();

 private:
  /// The scope that this one interrupts, if any.
  GilRelease* released_;
  PyGILState_STATE state_{};
};

/// Calls `function`. If Python ends this thread meanwhile, it sleeps until the process ends.
nanobind::object call_with_tuple(nanobind::handle function, const nanobind::tuple& arguments);

template <class... Arguments>
nanobind::object call_python(nanobind::handle function, const Arguments&... arguments) {
  return call_with_tuple(function, nanobind::make_tuple(arguments...));
}

/// Runs the handlers of pending signals, and throws what they raise.
void check_signals();

/// Gives up a reference on any thread, unless Python has ended.
void drop_reference(nanobind::handle object) noexcept;

/// Makes `os.fork` and the end of the process wait until no other thread is within a `GilRelease`.
void wait_for_threads_at_fork_and_exit();

}  // namespace plait::python
