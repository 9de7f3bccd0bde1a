#include "platform/thread_pool.hpp"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <string_view>
#include <thread>
#include <vector>

#include "platform/float_mode.hpp"

namespace plait::detail {
namespace {

int default_thread_count() {
  if (const char* setting = std::getenv("PLAIT_NUM_THREADS")) {
    int count = 0;
    std::from_chars(setting, setting + std::string_view(setting).size(), count);
    if (count > 0) return count;
  }
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

std::atomic<int>& wanted_threads() {
  static std::atomic<int> count{default_thread_count()};
  return count;
}

/// Waits until `value` is not `old`. It spins first, since kernels come in quick succession and
/// waking a thread takes longer than many of them.
template <class T>
void wait_for_change(const std::atomic<T>& value, T old) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (value.load() == old) {
    for (int i = 0; i < 16; ++i) hwy::Pause();
    if (std::chrono::steady_clock::now() > deadline) value.wait(old);
  }
}

class Job {
 public:
  Job(std::int64_t tasks, void (*run)(const void*, std::int64_t), const void* context)
      : tasks_(tasks), run_(run), context_(context) {}

  /// Runs tasks until none is left to start.
  void work() noexcept {
    const StandardFloatMode mode;
    try {
      for (std::int64_t i = next_++; i < tasks_; i = next_++) run_(context_, i);
    } catch (...) {
      next_ = tasks_;
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::int64_t tasks_;
  void (*run_)(const void*, std::int64_t);
  const void* context_;
  std::atomic<std::int64_t> next_{0};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

class Pool {
 public:
  /// Runs the job with the workers' help, or on this thread alone if another job has the workers.
  void run(Job& job) {
    if (in_use_.exchange(true)) return job.work();
    resize(thread_count() - 1);
    job_ = &job;
    wake_workers();
    job.work();
    // A worker that has not woken by now is not waited for.
    job_ = nullptr;
    for (int helpers = helpers_; helpers > 0; helpers = helpers_)
      wait_for_change(helpers_, helpers);
    in_use_ = false;
  }

 private:
  void wake_workers() {
    ++epoch_;
    epoch_.notify_all();
  }

  void resize(int count) noexcept {
    if (count == size_) return;
    size_ = count;
    stopping_ = true;
    wake_workers();
    for (std::thread& worker : workers_) worker.join();
    workers_.clear();
    stopping_ = false;
    try {
      for (int i = 0; i < count; ++i) workers_.emplace_back(&Pool::serve, this, epoch_.load());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The system allows no more threads. Fewer give the same results.
    }
  }

  void serve(std::uint32_t seen) {
    while (true) {
      wait_for_change(epoch_, seen);
      seen = epoch_;
      if (stopping_) return;
      ++helpers_;
      if (Job* job = job_) job->work();
      if (--helpers_ == 0) helpers_.notify_one();
    }
  }

  std::atomic<bool> in_use_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<std::uint32_t> epoch_{0};
  std::atomic<Job*> job_{nullptr};
  std::atomic<int> helpers_{0};
  int size_ = 0;
  std::vector<std::thread> workers_;
};

Pool& pool() {
  // Never destroyed. A child of `fork` has none of the workers, so it starts a pool of its own.
  static Pool* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { instance = new Pool(); });
    return new Pool();
  }();
  return *instance;
}

}  // namespace

int thread_count() { return wanted_threads().load(std::memory_order_relaxed); }
void set_thread_count(int count) { wanted_threads() = count; }

void run_tasks(std::int64_t tasks, void (*run)(const void*, std::int64_t), const void* context) {
  Job job(tasks, run, context);
  pool().run(job);
  job.rethrow();
}

}  // namespace plait::detail
