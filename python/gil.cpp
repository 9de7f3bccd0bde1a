#include "gil.hpp"

#include <pthread.h>

#include <chrono>
#include <thread>
#include <utility>

namespace nb = nanobind;

namespace plait::python {
namespace {

thread_local GilRelease* innermost_release = nullptr;
GilRelease* all_releases = nullptr;
/// The forks that are under way, on this thread and on all. The lock guards the second.
thread_local int own_forks = 0;
int forks = 0;

void sleep_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

/// Calls a function of Python's, out of which only the end of this thread can unwind.
template <class Call>
[[gnu::noinline]] void sleep_if_ended(const Call& call) {
  struct Sleeper {
    ~Sleeper() {
      while (!has_returned) std::this_thread::sleep_for(std::chrono::hours(1));
    }
    bool has_returned = false;
  } sleeper;
  call();
  sleeper.has_returned = true;
}

void let_others_run() {
  PyThreadState* state = PyEval_SaveThread();
  sleep_briefly();
  sleep_if_ended([state] { PyEval_RestoreThread(state); });
}

}  // namespace

inline void GilRelease::link() {
  next_ = std::exchange(all_releases, this);
  place_ = &all_releases;
  if (next_ != nullptr) next_->place_ = &next_;
}

inline void GilRelease::release() {
  while (forks > 0 && own_forks == 0) let_others_run();
  is_computing_.store(true, std::memory_order_relaxed);
  state_ = PyEval_SaveThread();
}

inline void GilRelease::acquire() {
  is_computing_.store(false, std::memory_order_release);
  sleep_if_ended([state = state_] { PyEval_RestoreThread(state); });
}

GilRelease::GilRelease() : innermost_(innermost_release), outer_(std::exchange(innermost_, this)) {
  link();
  release();
}

GilRelease::~GilRelease() {
  acquire();
  innermost_ = outer_;
  *place_ = next_;
  if (next_ != nullptr) next_->place_ = place_;
}

bool GilRelease::is_any_computing() {
  for (const GilRelease* scope = all_releases; scope != nullptr; scope = scope->next_) {
    if (scope->is_computing_) return true;
  }
  return false;
}

void GilRelease::forget_other_threads() {
  all_releases = nullptr;
  for (GilRelease* scope = innermost_release; scope != nullptr; scope = scope->outer_)
    scope->link();
}

GilAcquire::GilAcquire() : released_(innermost_release) {
  if (released_ != nullptr && released_->is_computing_) {
    released_->acquire();
  } else {
    released_ = nullptr;
    sleep_if_ended([this] { state_ = PyGILState_Ensure(); });
  }
}

GilAcquire::~GilAcquire() {
  released_ != nullptr ? released_->release() : PyGILState_Release(state_);
}

nb::object call_with_tuple(nb::handle function, const nb::tuple& arguments) {
  PyObject* result = nullptr;
  sleep_if_ended([&] { result = PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void check_signals() {
  int status = 0;
  sleep_if_ended([&] { status = PyErr_CheckSignals(); });
  if (status != 0) throw nb::python_error();
}

void drop_reference(nb::handle object) noexcept {
  if (!nb::is_alive()) return;
  const GilAcquire locked;
  sleep_if_ended([object] { Py_XDECREF(object.ptr()); });
}

void wait_for_threads_at_fork_and_exit() {
  using namespace nb::literals;
  // A child would find the locks that such a thread holds taken for ever, in Plait and in BLAS.
  const auto before = [] {
    ++forks;
    ++own_forks;
    while (GilRelease::is_any_computing()) let_others_run();
  };
  const auto in_parent = [] {
    --forks;
    --own_forks;
  };
  const auto in_child = [] { forks = --own_forks; };
  nb::module_::import_("os").attr("register_at_fork")(
      "before"_a = nb::cpp_function(before), "after_in_parent"_a = nb::cpp_function(in_parent),
      "after_in_child"_a = nb::cpp_function(in_child));
  pthread_atfork(nullptr, nullptr, GilRelease::forget_other_threads);
  // Destructors of libraries come next, and free what such a thread is using.
  Py_AtExit([] {
    while (GilRelease::is_any_computing()) sleep_briefly();
  });
}

}  // namespace plait::python
