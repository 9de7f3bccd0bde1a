// A fork-join pool for jobs as short as a few microseconds. The caller offers one task to each
// worker that it needs, through a cache line of that worker's own, and further tasks come from
// atomic counters. Anybody may take back an offer that has not been accepted, so a worker that is
// asleep or has lost its core delays nothing.

#include "platform/thread_pool.hpp"

#include <hwy/cache_control.h>

#include <array>
#include <atomic>
#include <bit>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

#include "platform/cores.hpp"
#include "platform/float_mode.hpp"
#include "platform/process.hpp"
#include "platform/read_ahead.hpp"

namespace plait::detail {
namespace {

using namespace std::chrono_literals;

/// Processors fetch cache lines in pairs, so what different threads write stays this far apart.
constexpr std::size_t line_pair = 128;

/// Kernels come in quick succession, and waking a thread takes longer than many of them. So an idle
/// thread first spins. A worker does so several times before it sleeps, and between them yields its
/// core to any thread that wants it.
constexpr auto worker_spin = 50us;
constexpr int worker_spins = 20;
constexpr auto caller_spin = 200us;

int default_thread_count() {
  if (const char* setting = std::getenv("PLAIT_NUM_THREADS")) {
    int count = 0;
    std::from_chars(setting, setting + std::string_view(setting).size(), count);
    if (count > 0) return count;
  }
  return usable_cores();
}

std::atomic<int>& wanted_threads() {
  static std::atomic<int> count{default_thread_count()};
  return count;
}

/// Returns false if `limit` passes first.
template <class Ready>
bool spin_until(const Ready& is_ready, std::chrono::microseconds limit) {
  if (is_ready()) return true;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  do {
    for (int i = 0; i < 8; ++i) {
      hwy::Pause();
      if (is_ready()) return true;
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// An event count, on which threads sleep. Ringing it makes a system call only if some do.
class alignas(line_pair) Bell {
 public:
  /// Returns at the next ring, or at once if `is_ready`.
  template <class Ready>
  void sleep_unless(const Ready& is_ready) {
    ++sleepers_;
    const std::uint32_t seen = rings_;
    if (!is_ready()) rings_.wait(seen);
    --sleepers_;
  }

  void ring() {
    ++rings_;
    if (sleepers_ > 0) rings_.notify_all();
  }

 private:
  std::atomic<std::uint32_t> rings_{0};
  std::atomic<int> sleepers_{0};
};

class Job {
 public:
  Job(std::int64_t tasks, void (*run)(const void*, std::int64_t), const void* context,
      Schedule schedule)
      : tasks_(tasks), run_(run), context_(context), schedule_(schedule) {}

  Schedule schedule() const { return schedule_; }
  bool has_failed() const { return failed_.load(std::memory_order_relaxed); }

  /// How many tasks nobody has taken.
  std::int64_t left() const { return tasks_ - next_.load(std::memory_order_relaxed); }

  /// Takes `count` tasks before any worker knows the job, and returns the first.
  std::int64_t reserve(std::int64_t count) {
    const std::int64_t first = next_.load(std::memory_order_relaxed);
    next_.store(first + count, std::memory_order_relaxed);
    return first;
  }

  void run(std::int64_t task) noexcept {
    try {
      run_(context_, task);
    } catch (...) {
      next_ = tasks_;
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  /// Runs tasks until none is left to take.
  void run_rest() noexcept {
    while (left() > 0) {
      if (const std::int64_t task = next_++; task < tasks_) run(task);
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::int64_t tasks_;
  void (*run_)(const void*, std::int64_t);
  const void* context_;
  Schedule schedule_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
  alignas(line_pair) std::atomic<std::int64_t> next_{0};
};

/// The line through which a worker is offered a task.
class alignas(line_pair) Mailbox {
 public:
  /// A null job dismisses the worker.
  void offer(Job* job, std::int64_t task) {
    job_ = job;
    task_ = task;
    state_.store(offered, std::memory_order_release);
  }
  bool has_offer() const { return state_ == offered; }

  /// For the worker, which must call `finish` if this returns true.
  bool accept() { return change(offered, working); }
  void finish() {
    if (state_.exchange(idle) == awaited) state_.notify_one();
  }

  /// For the job's other threads, which must run the task if this returns true.
  bool take_back() { return has_offer() && change(offered, idle); }
  void wait_until_idle() {
    if (spin_until([&] { return state_ == idle; }, caller_spin)) return;
    if (change(working, awaited)) state_.wait(awaited);
  }

  Job* job() const { return job_; }
  std::int64_t task() const { return task_; }

 private:
  /// `awaited` is `working` while the caller sleeps.
  static constexpr std::uint32_t idle = 0, offered = 1, working = 2, awaited = 3;

  bool change(std::uint32_t from, std::uint32_t to) {
    return state_.compare_exchange_strong(from, to);
  }

  std::atomic<std::uint32_t> state_{idle};
  Job* job_ = nullptr;
  std::int64_t task_ = 0;
};

/// The tasks that one thread starts on.
struct alignas(line_pair) Share {
  void run_rest(Job& job) {
    while (next.load(std::memory_order_relaxed) < end && !job.has_failed()) {
      if (const std::int64_t task = next++; task < end) job.run(task);
    }
  }

  std::atomic<std::int64_t> next;
  std::int64_t end;
};

/// Whether this thread is within a job that has the workers.
thread_local bool has_workers = false;

/// The workers, which serve one job at a time.
class Crew {
 public:
  explicit Crew(int size) : size_(size) {
    try {
      mailboxes_ = std::vector<Mailbox>(size);
      shares_ = std::vector<Share>(size + 1);
      for (int i = 0; i < size; ++i) threads_.emplace_back(&Crew::serve, this, i);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The system allows no more threads. Fewer give the same results.
    }
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() {
    for (Mailbox& mailbox : mailboxes_) mailbox.offer(nullptr, 0);
    wake(threads_.size());
    for (std::thread& thread : threads_) thread.join();
  }

  int size() const { return size_; }

  /// Runs what is left of the job, which is at least one task.
  void run(Job& job) {
    const bool has_shares = job.schedule() == Schedule::by_shares && !threads_.empty() &&
                            job.left() > std::ssize(threads_) + 1;
    has_shares ? run_by_shares(job) : run_in_order(job);
  }

 private:
  void run_by_shares(Job& job) {
    const std::int64_t count = std::ssize(threads_) + 1, tasks = job.left();
    const std::int64_t first = job.reserve(tasks);
    for (std::int64_t i = 0; i < count; ++i) {
      shares_[i].next.store(first + tasks * i / count, std::memory_order_relaxed);
      shares_[i].end = first + tasks * (i + 1) / count;
    }
    const auto start_at = [&](std::int64_t own) {
      for (std::int64_t i = 0; i < count; ++i) shares_[(own + i) % count].run_rest(job);
    };
    Job starts(count, call_task<decltype(start_at)>, &start_at, Schedule::in_order);
    run_in_order(starts);
  }

  void run_in_order(Job& job) {
    const std::int64_t helpers = std::min<std::int64_t>(job.left() - 1, std::ssize(threads_));
    const std::int64_t first = job.reserve(1 + helpers);
    for (std::int64_t i = 0; i < helpers; ++i) mailboxes_[i].offer(&job, first + 1 + i);
    wake(helpers);
    job.run(first);
    job.run_rest();
    for (std::int64_t i = 0; i < helpers; ++i) {
      if (mailboxes_[i].take_back()) job.run(first + 1 + i);
    }
    for (std::int64_t i = 0; i < helpers; ++i) mailboxes_[i].wait_until_idle();
  }

  /// Workers sleep in groups of 1, 2, 4 and so on. Waking the first n takes a few system calls, and
  /// disturbs fewer than n others.
  Bell& bell_of(std::size_t worker) { return bells_[std::bit_width(worker + 1) - 1]; }
  void wake(std::size_t count) {
    for (std::size_t worker = 0; worker < count; worker = 2 * worker + 1) bell_of(worker).ring();
  }

  void serve(std::size_t worker) {
    const StandardFloatMode mode;
    has_workers = true;
    Mailbox& own = mailboxes_[worker];
    const auto has_offer = [&] { return own.has_offer(); };
    ReadAhead history;
    while (true) {
      while (!has_offer() && history.advance()) continue;
      for (int spins = 1; !spin_until(has_offer, worker_spin); ++spins) {
        if (spins == worker_spins) {
          bell_of(worker).sleep_unless(has_offer);
          break;
        }
        std::this_thread::yield();
      }
      if (!own.accept()) continue;
      Job* job = own.job();
      if (job == nullptr) return;
      job->run(own.task());
      job->run_rest();
      for (std::size_t i = worker + 1; i < mailboxes_.size() && mailboxes_[i].take_back(); ++i)
        job->run(mailboxes_[i].task());
      own.finish();
    }
  }

  int size_;
  std::vector<Mailbox> mailboxes_;
  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  std::array<Bell, 32> bells_;
};

/// Lends the crew to one caller at a time. Another works alone meanwhile, and asks again after each
/// task, so nobody waits and callers take turns.
class Pool {
 public:
  void run(Job& job) {
    const StandardFloatMode mode;
    if (has_workers || thread_count() == 1) return job.run_rest();
    if (job.left() == 0 || (askers_ == 0 && try_with_crew(job))) return;
    ++askers_;
    do {
      job.run(job.reserve(1));
    } while (job.left() > 0 && is_lent_);
    --askers_;
    while (job.left() > 0 && !try_with_crew(job)) job.run(job.reserve(1));
  }

 private:
  bool try_with_crew(Job& job) noexcept {
    if (is_lent_.exchange(true)) return false;
    if (const int size = thread_count() - 1; !crew_ || crew_->size() != size) crew_.emplace(size);
    has_workers = true;
    crew_->run(job);
    has_workers = false;
    is_lent_ = false;
    return true;
  }

  std::atomic<bool> is_lent_{false};
  /// How many callers work alone. A new job does not overtake theirs.
  std::atomic<int> askers_{0};
  std::optional<Crew> crew_;
};

Pool& pool() {
  // Never destroyed. A child of `fork` has none of the workers, so it starts a pool of its own.
  static Pool* instance = [] {
    on_fork(nullptr, nullptr, [] { instance = new Pool(); });
    return new Pool();
  }();
  return *instance;
}

}  // namespace

int available_threads() { return has_workers ? 1 : thread_count(); }
int thread_count() { return wanted_threads().load(std::memory_order_relaxed); }
void set_thread_count(int count) { wanted_threads() = count; }

void run_tasks(std::int64_t tasks, void (*run)(const void*, std::int64_t), const void* context,
               Schedule schedule) {
  Job job(tasks, run, context, schedule);
  pool().run(job);
  job.rethrow();
}

}  // namespace plait::detail
