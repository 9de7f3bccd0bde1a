#include <cmath>

#include "ops/map_batch.hpp"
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
  static const Formula corrections(
      "AdamW", [](Value step, Value wide, Value rate, Value log_beta1, Value log_beta2) {
        const Value steps = convert(step + 1, wide.dtype());
        return Values{step + 1, rate / -expm1(steps * log_beta1), rsqrt(-expm1(steps * log_beta2))};
      });
  static const Formula update("AdamW", [](Value parameter, Value gradient, Value mean, Value square,
                                          Value step_size, Value root_correction, Value rate1,
                                          Value rate2, Value eps, Value decay) {
    const Value g = widen(gradient);
    const Value new_mean = mul_add(g - mean, rate1, mean);
    const Value new_square = mul_add(g * g - square, rate2, square);
    const Value change = step_size * new_mean / mul_add(sqrt(new_square), root_correction, eps);
    return Values{cast(widen(parameter) * decay - change, parameter.dtype()), new_mean, new_square};
  });

  const auto scope = no_grad();
  const auto [beta1, beta2] = options_.betas;
  MapBatch batch;
  for (const auto& [slot, gradient] :
       state().begin_step(corrections, {lr(), std::log(beta1), std::log(beta2)})) {
    const auto& [parameter, moments, counters] = *slot;
    batch.add(update.bind(parameter, gradient, moments[0], moments[1], counters[1], counters[2],
                          1 - beta1, 1 - beta2, options_.eps, 1 - lr() * options_.weight_decay),
              std::array{parameter, moments[0], moments[1]});
  }
  batch.run();
}

}  // namespace plait::optim
