#pragma once

#include <algorithm>
#include <cstdint>

#include "platform/integers.hpp"

namespace plait::detail {

int thread_count();
void set_thread_count(int count);
/// How many threads a job that starts here would get: within a task, only its own.
int available_threads();

/// How tasks are dealt to threads.
enum class Schedule : std::uint8_t {
  /// Each takes the earliest that is left. A task may wait for earlier ones, but not for later
  /// ones.
  in_order,
  /// Each starts on the same share of them every time, which its caches may still hold, and then
  /// steals from the others. No task may wait for another.
  by_shares,
};

/// Calls `run(context, i)` for each i below `tasks`; see `parallel_tasks`.
void run_tasks(std::int64_t tasks, void (*run)(const void*, std::int64_t), const void* context,
               Schedule schedule);

template <class Task>
void call_task(const void* task, std::int64_t i) {
  (*static_cast<const Task*>(task))(i);
}

/// Calls `task(i)` for each i below `tasks`, on the pool and this thread. While the pool is busy,
/// this thread works alone. Rethrows what a task throws.
template <class Task>
void parallel_tasks(std::int64_t tasks, const Task& task, Schedule schedule = Schedule::in_order) {
  if (tasks == 1) return task(std::int64_t{0});
  run_tasks(tasks, call_task<Task>, &task, schedule);
}

/// Calls `body(begin, end)` on ranges that cover `count` items and start at multiples of `grain`.
/// The ranges depend on the thread count, so results must not.
template <class Body>
void parallel_ranges(std::int64_t count, std::int64_t grain, const Body& body) {
  if (count <= grain) return body(std::int64_t{0}, count);
  // Several ranges for each thread even out a core that is slow or late.
  const std::int64_t length = round_up(ceil_div(count, std::int64_t{8} * thread_count()), grain);
  parallel_tasks(
      ceil_div(count, length),
      [&](std::int64_t i) { body(i * length, std::min(count, (i + 1) * length)); },
      Schedule::by_shares);
}

}  // namespace plait::detail
