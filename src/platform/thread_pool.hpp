#pragma once

#include <algorithm>
#include <cstdint>

#include "platform/integers.hpp"

namespace plait::detail {

int thread_count();
void set_thread_count(int count);
/// How many threads a job that starts here would get: within a task, only its own.
int available_threads();

/// Calls `run(context, i)` for each i below `tasks`; see `parallel_tasks`.
void run_tasks(std::int64_t tasks, void (*run)(const void*, std::int64_t), const void* context);

/// Calls `task(i)` for each i below `tasks`, on the pool and this thread. While the pool is busy,
/// this thread works alone. A task may wait for earlier ones, but never for later ones. Rethrows
/// what a task throws.
template <class Task>
void parallel_tasks(std::int64_t tasks, const Task& task) {
  if (tasks == 1) return task(std::int64_t{0});
  run_tasks(
      tasks, [](const void* context, std::int64_t i) { (*static_cast<const Task*>(context))(i); },
      &task);
}

/// Calls `body(begin, end)` on ranges that cover `count` items and start at multiples of `grain`.
/// The ranges depend on the thread count, so results must not.
template <class Body>
void parallel_ranges(std::int64_t count, std::int64_t grain, const Body& body) {
  if (count <= grain) return body(std::int64_t{0}, count);
  // Several ranges for each thread even out a core that is slow or late.
  const std::int64_t length = round_up(ceil_div(count, std::int64_t{8} * thread_count()), grain);
  parallel_tasks(ceil_div(count, length),
                 [&](std::int64_t i) { body(i * length, std::min(count, (i + 1) * length)); });
}

}  // namespace plait::detail
