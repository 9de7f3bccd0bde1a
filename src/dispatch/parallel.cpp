#include "plait/parallel.hpp"

#include "dispatch/recompute_log.hpp"
#include "dispatch/trace.hpp"
#include "plait/autograd.hpp"
#include "platform/errors.hpp"
#include "platform/thread_pool.hpp"

namespace plait {

void parallel_for(std::int64_t count, std::int64_t grain,
                  const std::function<void(std::int64_t begin, std::int64_t end)>& body) {
  constexpr const char* function = "parallel_for";
  // The upper bound keeps the arithmetic on ranges from overflowing.
  if (count < 0 || count > std::int64_t{1} << 62)
    detail::fail<ValueError>(function, "count is ", count, " but must be from 0 to 2^62");
  if (grain < 1) detail::fail<ValueError>(function, "grain is ", grain, " but must be at least 1");
  if (!body) detail::fail<ValueError>(function, "the body is empty");
  if (count == 0) return;
  // Traces and recompute logs belong to one thread, and would miss the work of any other.
  if (detail::Trace::current() != nullptr || detail::RecomputeLog::is_open()) return body(0, count);
  const bool records = is_grad_enabled();
  detail::parallel_ranges(count, grain, [&](std::int64_t begin, std::int64_t end) {
    const GradMode mode(records);
    body(begin, end);
  });
}

}  // namespace plait
