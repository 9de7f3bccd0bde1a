#pragma once

#include "platform/read_ahead.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {

/// Divides a weight among tasks, for a product of so few rows that reading the weight bounds it.
/// Each thread gets the same share in every call, which it can therefore read ahead.
class WeightShares {
 public:
  /// The weight has `units`, which are not divided, of `unit_bytes` each.
  WeightShares(std::int64_t units, std::int64_t unit_bytes)
      : units_(units), threads_(available_threads()) {
    const std::int64_t bytes = units * unit_bytes;
    if (bytes < least_shared_bytes || threads_ == 1) return;
    const std::int64_t each = std::clamp<std::int64_t>(bytes / (threads_ * ample_bytes), 1, 8);
    tasks_ = std::min({threads_ * each, bytes / least_task_bytes, units});
    // The caller has no time to read ahead, since it runs the small steps between the products.
    if (each == 1 && reads_ahead() && tasks_ >= 4) first_quarters_ = 1;
  }

  std::int64_t tasks() const { return tasks_; }
  /// The first unit of a task, which may have none.
  std::int64_t start_of(std::int64_t task) const {
    const auto quarters = [&](std::int64_t count) { return 4 * (count - 1) + first_quarters_; };
    return task == 0 ? 0 : ceil_div(units_ * quarters(task), quarters(tasks_));
  }
  /// A task calls this for each range of the weight that it is about to read.
  void note(std::int64_t task, const std::byte* begin, std::int64_t bytes) const {
    // Later tasks go to whichever thread is free.
    if (reads_ahead() && task < threads_) ReadAhead::note(begin, bytes);
  }

 private:
  static constexpr std::int64_t least_shared_bytes = 1 << 17;
  static constexpr std::int64_t least_task_bytes = 1 << 14;
  /// A thread's share is split further only into tasks of this size, since each starts cold.
  static constexpr std::int64_t ample_bytes = 1 << 20;

  /// With fewer threads, the workers cannot make up for the caller.
  bool reads_ahead() const { return threads_ >= 8; }

  std::int64_t units_;
  std::int64_t threads_;
  std::int64_t tasks_ = 1;
  /// The first task's share, in quarters of the others'.
  std::int64_t first_quarters_ = 4;
};

}  // namespace plait::detail::cpu
