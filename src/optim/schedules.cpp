#include "plait/schedules.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "platform/errors.hpp"

namespace plait::optim::schedules {
namespace {

void require_steps(std::int64_t steps, std::int64_t least, const char* function) {
  if (steps < least)
    detail::fail<ValueError>(function, "there are ", steps, " steps, not at least ", least);
}

double progress_at(std::int64_t now, std::int64_t steps) {
  return std::clamp(static_cast<double>(now) / static_cast<double>(steps), 0.0, 1.0);
}

}  // namespace

Schedule linear(double start, std::int64_t steps, DecayOptions options) {
  require_steps(steps, 1, "linear");
  return [=](std::int64_t now) { return std::lerp(start, options.end, progress_at(now, steps)); };
}

Schedule cosine(double start, std::int64_t steps, DecayOptions options) {
  require_steps(steps, 1, "cosine");
  return [=](std::int64_t now) {
    return std::lerp(options.end, start,
                     (1 + std::cos(std::numbers::pi * progress_at(now, steps))) / 2);
  };
}

Schedule step(double start, std::int64_t step_size, StepDecayOptions options) {
  require_steps(step_size, 1, "step");
  return [=](std::int64_t now) {
    const std::int64_t drops = std::max<std::int64_t>(now, 0) / step_size;
    return start * std::pow(options.gamma, drops);
  };
}

Schedule warmup(Schedule schedule, std::int64_t steps) {
  require_steps(steps, 0, "warmup");
  return [schedule = std::move(schedule), steps](std::int64_t now) {
    return now >= steps ? schedule(now - steps) : schedule(0) * progress_at(now + 1, steps);
  };
}

}  // namespace plait::optim::schedules
