// `Adam` and `AdamW`.

#include <cmath>

#include "ops/kit/map_batch.hpp"
#include "optim/master.hpp"
#include "optim/state.hpp"

namespace plait::optim {

using namespace detail;

namespace {

/// Decoupled, `decay` multiplies the parameter; otherwise it adds a share of that to the gradient.
/// `peak` is a number unless it is AMSGrad's.
template <bool IsDecoupled>
Values adam_update(Value parameter, Value master, Value gradient, Value mean, Value square,
                   Value peak, Value signed_step, Value eps, Value rate1, Value rate2, Value decay,
                   Value sign, Value skips) {
  const Value start = precise_value(parameter, master);
  // A step hardly depends on the size of a gradient that dwarfs the others, so one whose square
  // would overflow is clamped. An infinite one has no size to step by.
  const double limit = mean.dtype() == float32 ? 0x1p63 : 0x1p511;
  const Value whole =
      IsDecoupled ? widen(gradient) : effective_gradient(start, gradient, sign, decay);
  const Value g = where(isinf(whole), whole, maximum(minimum(whole, limit), -limit));
  std::vector<Change> moments{{mean, mul_add(g - mean, rate1, mean)},
                              {square, mul_add(g * g - square, rate2, square)}};
  if (!peak.is_weak()) moments.push_back({peak, maximum(peak, moments[1].after)});
  const Value direction = moments[0].after / (sqrt(moments.back().after) + eps);
  const Value moved = mul_add(direction, signed_step, IsDecoupled ? start * decay : start);
  return updated(parameter, master, moved, moments, skips);
}

void adam_step(const OptimizerState& state, const Skip& skip, const AdamOptions& options,
               bool is_decoupled) {
  // Both bias corrections move into the step's size and eps, so they cost the elements nothing.
  static const Formula corrections("Adam", [](Value step, Value skips, Value wide, Value rate,
                                              Value eps, Value log_beta1, Value log_beta2) {
    const Value steps = convert(step + 1, wide.dtype());
    const Value root = sqrt(-expm1(steps * log_beta2));
    return Values{counted(step, skips), root * rate / expm1(steps * log_beta1), root * eps};
  });
  static const Formula coupled("Adam", adam_update<false>);
  static const Formula decoupled("AdamW", adam_update<true>);

  const auto [beta1, beta2] = options.betas;
  const HostNumber decay =
      is_decoupled ? state.live_rate(-options.weight_decay, 1) : HostNumber(options.weight_decay);
  MapBatch batch;
  for (const auto& [slot, gradient] : state.begin_step(
           corrections, skip, {state.live_rate(), options.eps, std::log(beta1), std::log(beta2)})) {
    const auto& [parameter, master, moments, counters] = *slot;
    const Device device = parameter.device();
    batch.add((is_decoupled ? decoupled : coupled)
                  .bind(parameter, slot->master_or_none(), gradient, moments[0], moments[1],
                        options.amsgrad ? Argument(moments[2]) : Argument(0), counters[1],
                        counters[2], 1 - beta1, 1 - beta2, decay.in(moments[0].dtype(), device),
                        options.maximize ? -1.0 : 1.0, skip.on(device)),
              slot->written());
  }
  batch.run();
}

std::shared_ptr<OptimizerState> adam_group(const Parameters& params, const AdamOptions& options,
                                           bool is_decoupled) {
  const char* function = is_decoupled ? "AdamW" : "Adam";
  require_within(options.betas.first, 1, "the first beta", function);
  require_within(options.betas.second, 1, "the second beta", function);
  require_within(options.eps, INFINITY, "eps", function);
  require_within(options.weight_decay, INFINITY, "weight_decay", function);
  std::vector moments{"exp_avg", "exp_avg_sq"};
  if (options.amsgrad) moments.push_back("max_exp_avg_sq");
  return std::make_shared<OptimizerState>(function, params, options.lr, moments, 2,
                                          [=](const OptimizerState& state, const Skip& skip) {
                                            adam_step(state, skip, options, is_decoupled);
                                          });
}

}  // namespace

void Adam::add_param_group(const Parameters& params, const AdamOptions& options) {
  add(adam_group(params, options, false));
}

void AdamW::add_param_group(const Parameters& params, const AdamWOptions& options) {
  add(adam_group(params, {options.lr, options.betas, options.eps, options.weight_decay}, true));
}

}  // namespace plait::optim
