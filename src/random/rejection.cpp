#include "random/rejection.hpp"

#include <cmath>

#include "ops/reductions/offsets.hpp"
#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"
#include "plait/scan.hpp"

namespace plait::detail {
namespace {

/// Each round fails with a chance below exp(-`safety`), or 2^-72. There are fewer than 2^8 rounds.
constexpr double safety = 50;
/// So few elements take all their trials in one kernel.
constexpr std::int64_t few = 512;

bool varies(const Parameter& parameter) {
  return parameter.tensor.defined() && parameter.tensor.ndim() > 0;
}

class Rounds {
 public:
  Rounds(const Sampler& trial, double rejection_rate, const Draw& request)
      : trial_(trial), rejection_rate_(rejection_rate), request_(request) {}

  /// A round with room for `count` elements, of which the first `used` are computed. The parameters
  /// that vary are vectors of those.
  Tensor run(const std::vector<Parameter>& parameters, std::int64_t count,
             std::int64_t used) const {
    static const Formula slot_of("random", [](Value candidate, Value rejections) {
      return where(candidate == rejected, rejections - 1, -1);
    });
    if (count <= few) return run_last(parameters, count, used);
    Tensor candidates = try_once(parameters, count, used);
    const Tensor rejections = cumulative_sum(candidates == rejected);
    const std::int64_t room = room_after(count);
    const std::int64_t waiting =
        reads_values_ ? std::min(rejections[-1].item<std::int64_t>(), room) : room;
    if (waiting == 0) {
      skip_draws(request_, draws_from(room));
      return candidates;
    }
    const Tensor slots = slot_of(candidates, rejections);
    return or_retried(candidates,
                      take(run(moved_to_slots(parameters, slots, waiting), room, waiting), slots));
  }

 private:
  static Tensor or_retried(const Tensor& candidates, const Tensor& retried) {
    static const Formula formula("random", [](Value candidate, Value next) {
      return where(candidate == rejected, next, candidate);
    });
    return formula(candidates, retried);
  }

  /// By Hoeffding's inequality.
  std::int64_t room_after(std::int64_t count) const {
    const auto size = static_cast<double>(count);
    return std::llround(size * rejection_rate_ + std::sqrt(size * safety / 2)) + 1;
  }

  std::int64_t last_trials() const {
    return std::llround((safety + std::log(few)) / -std::log(rejection_rate_)) + 1;
  }

  /// How many candidates a round and all after it have room for.
  std::int64_t draws_from(std::int64_t count) const {
    return count <= few ? last_trials() * count : count + draws_from(room_after(count));
  }

  Tensor draw(const std::vector<Parameter>& parameters, const Shape& shape) const {
    return trial_.draw_each(request_.widened(shape), {parameters.begin(), parameters.end()});
  }

  Tensor try_once(const std::vector<Parameter>& parameters, std::int64_t count,
                  std::int64_t used) const {
    Tensor candidates = draw(parameters, {used});
    skip_draws(request_, count - used);
    return candidates;
  }

  Tensor run_last(const std::vector<Parameter>& parameters, std::int64_t count,
                  std::int64_t used) const {
    static const Formula marked(
        "random", [](Value candidate) { return nan_unless(candidate != rejected, candidate); });
    std::int64_t trials = last_trials();
    if (!reads_values_) {
      const Tensor candidates = draw(parameters, {trials, count});
      const Tensor first = argmax(candidates != rejected, {.axis = 0, .keepdims = true});
      return marked(take_along_axis(candidates, first, {.axis = 0})[0]);
    }
    Tensor candidates = try_once(parameters, count, used);
    while (--trials > 0 && !is_seen_to_hold(candidates != rejected))
      candidates = or_retried(candidates, try_once(parameters, count, used));
    skip_draws(request_, trials * count);
    return marked(candidates);
  }

  /// A slot that stays empty takes the first element's parameters, and nothing reads its result.
  std::vector<Parameter> moved_to_slots(std::vector<Parameter> parameters, const Tensor& slots,
                                        std::int64_t room) const {
    if (std::ranges::none_of(parameters, varies)) return parameters;
    // Accepted elements all write to the spare last entry.
    const Tensor origins = zeros({room + 1}, {int64, request_.device});
    origins.set(slots, arange(slots.size(), {.device = request_.device}));
    for (Parameter& parameter : parameters) {
      if (varies(parameter)) parameter.tensor = take(parameter.tensor, origins[slice(0, room)]);
    }
    return parameters;
  }

  const Sampler& trial_;
  double rejection_rate_;
  const Draw& request_;
  bool reads_values_ = can_read_values(request_.device);
};

}  // namespace

Tensor first_accepted(const Sampler& trial, double rejection_rate,
                      std::vector<Parameter> parameters, const Draw& request) {
  check_shape(request.shape, request.function);
  const std::int64_t count = element_count(request.shape);
  for (Parameter& parameter : parameters) {
    if (!parameter.tensor.defined()) continue;
    const Tensor x = parameter.tensor.detach();
    parameter.tensor =
        x.size() == 1 ? x.reshape({}) : broadcast_to(x, request.shape).reshape({count});
  }
  return Rounds(trial, rejection_rate, request)
      .run(parameters, count, count)
      .reshape(request.shape);
}

Value exp_remainder(const Value& x) {
  const Value series = x * x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120))));
  return where(abs(x) < (x.dtype() == float64 ? 1e-3 : 0.06), series, expm1(x) - x);
}

}  // namespace plait::detail
