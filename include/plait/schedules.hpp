#pragma once

#include <cstdint>
#include <functional>

// Learning rates as functions of the step, which counts from 0: `optimizer.set_lr(schedule(step))`.
// They keep no state, so a run resumes from its step alone.
#pragma GCC visibility push(default)
namespace plait {
namespace optim {
namespace schedules {

using Schedule = std::function<double(std::int64_t)>;

/// Where a schedule ends, and then stays.
struct DecayOptions {
  double end = 0;
};

/// A straight line from `start` to `end`, which it reaches at `steps` and then keeps. Throws
/// `ValueError` unless `steps` is positive.
Schedule linear(double start, std::int64_t steps, DecayOptions options = {});
/// Half a cosine from `start` to `end`, which it reaches at `steps` and then keeps. Throws
/// `ValueError` unless `steps` is positive.
Schedule cosine(double start, std::int64_t steps, DecayOptions options = {});

/// Options of `step`.
struct StepDecayOptions {
  double gamma = 0.1;
};

/// `start`, multiplied by `gamma` after every `step_size` steps. Throws `ValueError` unless
/// `step_size` is positive.
Schedule step(double start, std::int64_t step_size, StepDecayOptions options = {});

/// Rises in `steps` equal parts to the first rate of `schedule`, which then begins. Throws
/// `ValueError` if `steps` is negative.
Schedule warmup(Schedule schedule, std::int64_t steps);

}  // namespace schedules
}  // namespace optim
}  // namespace plait
#pragma GCC visibility pop
