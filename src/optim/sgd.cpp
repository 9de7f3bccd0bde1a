#include <cmath>

#include "ops/kit/map_batch.hpp"
#include "optim/master.hpp"
#include "optim/state.hpp"

namespace plait::optim {

using namespace detail;

namespace {

Values without_momentum(Value parameter, Value master, Value gradient, Value sign, Value decay,
                        Value rate, Value skips) {
  const Value start = precise_value(parameter, master);
  const Value moved = start - effective_gradient(start, gradient, sign, decay) * rate;
  return updated(parameter, master, moved, {}, skips);
}

template <bool IsNesterov>
Values with_momentum(Value parameter, Value master, Value gradient, Value sign, Value decay,
                     Value rate, Value skips, Value buffer, Value weight, Value momentum) {
  const Value start = precise_value(parameter, master);
  const Value g = effective_gradient(start, gradient, sign, decay);
  const Value velocity = mul_add(buffer, momentum, g * weight);
  const Value direction = IsNesterov ? mul_add(velocity, momentum, g) : velocity;
  return updated(parameter, master, start - direction * rate, {{buffer, velocity}}, skips);
}

void sgd_step(const OptimizerState& state, const Skip& skip, const SGDOptions& options) {
  static const Formula weights("SGD", [](Value step, Value skips, Value wide, Value damped) {
    return Values{counted(step, skips), where(step == 0, 1, convert(damped, wide.dtype()))};
  });
  static const Formula plain("SGD", without_momentum);
  static const Formula classical("SGD", with_momentum<false>);
  static const Formula nesterov("SGD", with_momentum<true>);

  const double sign = options.maximize ? -1 : 1;
  const HostNumber live_rate = state.live_rate();
  MapBatch batch;
  for (const auto& [slot, gradient] : state.begin_step(weights, skip, {1 - options.dampening})) {
    const auto& [parameter, master, moments, counters] = *slot;
    const Parameter rate = live_rate.in(compute_type(parameter.dtype()), parameter.device());
    const Argument skips = skip.on(parameter.device());
    if (moments.empty()) {
      batch.add(plain.bind(parameter, slot->master_or_none(), gradient, sign, options.weight_decay,
                           rate, skips),
                slot->written());
      continue;
    }
    batch.add((options.nesterov ? nesterov : classical)
                  .bind(parameter, slot->master_or_none(), gradient, sign, options.weight_decay,
                        rate, skips, moments[0], counters[1], options.momentum),
              slot->written());
  }
  batch.run();
}

}  // namespace

void SGD::add_param_group(const Parameters& params, const SGDOptions& options) {
  require_within(options.momentum, INFINITY, "momentum", "SGD");
  require_within(options.dampening, INFINITY, "dampening", "SGD");
  require_within(options.weight_decay, INFINITY, "weight_decay", "SGD");
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail<ValueError>("SGD", "nesterov needs momentum and no dampening, but they are ",
                     options.momentum, " and ", options.dampening);
  }
  std::vector<const char*> moments;
  if (options.momentum != 0) moments.push_back("momentum_buffer");
  add(std::make_shared<OptimizerState>(
      "SGD", params, options.lr, std::move(moments), 1,
      [=](const OptimizerState& state, const Skip& skip) { sgd_step(state, skip, options); }));
}

}  // namespace plait::optim
