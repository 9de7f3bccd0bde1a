#pragma once

#include <cstdint>
#include <functional>

#pragma GCC visibility push(default)
namespace plait {

/// Calls `body(begin, end)` for disjoint ranges that cover [0, count), on this thread and the
/// threads of Plait's CPU kernels, and returns when all have ended. It is for kernels of your own,
/// such as those of `custom_op`, and is in C++ only.
///
/// Ranges are never empty and start at multiples of `grain`, which should be enough items to repay
/// waking a thread. They depend on `get_num_threads()`, so results must not depend on them. They
/// may also run one after another, so one must not wait for another.
///
/// The body may call Plait's functions, and `parallel_for` itself. It has the caller's `GradMode`,
/// but on other threads not the caller's current streams. While the threads are busy, as they are
/// for a nested call, and while `compile`, `fuse` or `checkpoint` records this thread's work, this
/// thread runs every range.
///
/// Throws `ValueError` if `count` is negative or above 2^62, `grain` is below 1, or `body` is
/// empty. If the body throws, ranges that have not started may be skipped, and one of the
/// exceptions is rethrown when the others have ended.
void parallel_for(std::int64_t count, std::int64_t grain,
                  const std::function<void(std::int64_t begin, std::int64_t end)>& body);

}  // namespace plait
#pragma GCC visibility pop
