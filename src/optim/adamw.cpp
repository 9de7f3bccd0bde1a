#include <cmath>

#include "ops/kit/map_batch.hpp"
#include "optim/master.hpp"
#include "optim/state.hpp"
#include "plait/optim.hpp"

namespace plait::optim {

using namespace detail;

AdamW::AdamW(const std::vector<Tensor>& params, const AdamWOptions& options)
    : Optimizer(
          std::make_shared<OptimizerState>("AdamW", params, std::vector{"exp_avg", "exp_avg_sq"}),
          options.lr),
      options_(options) {
  require_within(options.betas.first, 1, "the first beta", "AdamW");
  require_within(options.betas.second, 1, "the second beta", "AdamW");
  require_within(options.eps, INFINITY, "eps", "AdamW");
  require_within(options.weight_decay, INFINITY, "weight_decay", "AdamW");
}

void AdamW::step() {
  // Both bias corrections move into the step's size and eps, so they cost the elements nothing.
  static const Formula corrections(
      "AdamW", [](Value step, Value wide, Value rate, Value eps, Value log_beta1, Value log_beta2) {
        const Value steps = convert(step + 1, wide.dtype());
        const Value root = sqrt(-expm1(steps * log_beta2));
        return Values{step + 1, root * rate / expm1(steps * log_beta1), root * eps};
      });
  static const Formula update("AdamW", [](Value parameter, Value master, Value gradient, Value mean,
                                          Value square, Value signed_step, Value eps, Value rate1,
                                          Value rate2, Value decay) {
    // A step hardly depends on the size of a gradient that dwarfs the others, so one whose
    // square would overflow is clamped.
    const double limit = mean.dtype() == float32 ? 0x1p63 : 0x1p511;
    const Value g = maximum(minimum(widen(gradient), limit), -limit);
    const Value new_mean = mul_add(g - mean, rate1, mean);
    const Value new_square = mul_add(g * g - square, rate2, square);
    const Value direction = new_mean / (sqrt(new_square) + eps);
    const Value moved = mul_add(direction, signed_step, precise_value(parameter, master) * decay);
    return updated(parameter, moved, {new_mean, new_square});
  });

  const auto scope = no_grad();
  const auto [beta1, beta2] = options_.betas;
  const HostNumber decay = state().live_rate(-options_.weight_decay, 1);
  MapBatch batch;
  for (const auto& [slot, gradient] : state().begin_step(
           corrections, {state().live_rate(), options_.eps, std::log(beta1), std::log(beta2)})) {
    const auto& [parameter, master, moments, counters] = *slot;
    batch.add(update.bind(parameter, slot->master_or_none(), gradient, moments[0], moments[1],
                          counters[1], counters[2], 1 - beta1, 1 - beta2,
                          decay.in(moments[0].dtype(), parameter.device())),
              slot->written());
  }
  batch.run();
}

}  // namespace plait::optim
