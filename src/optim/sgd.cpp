#include <cmath>

#include "ops/kit/map_batch.hpp"
#include "optim/master.hpp"
#include "optim/state.hpp"
#include "plait/optim.hpp"

namespace plait::optim {

using namespace detail;

namespace {

std::vector<const char*> moments_for(const SGDOptions& options) {
  if (options.momentum == 0) return {};
  return {"momentum_buffer"};
}

/// The gradient to descend. `sign` is -1 to maximize.
Value effective_gradient(const Value& start, const Value& gradient, const Value& sign,
                         const Value& decay) {
  // Without decay, an infinite parameter must not become NaN.
  const Value rate = convert(decay, start.dtype());
  return mul_add(widen(gradient), sign, where(rate == 0, 0, start * rate));
}

Values without_momentum(Value parameter, Value master, Value gradient, Value sign, Value decay,
                        Value rate) {
  const Value start = precise_value(parameter, master);
  return updated(parameter, start - effective_gradient(start, gradient, sign, decay) * rate);
}

template <bool IsNesterov>
Values with_momentum(Value parameter, Value master, Value gradient, Value sign, Value decay,
                     Value rate, Value buffer, Value weight, Value momentum) {
  const Value start = precise_value(parameter, master);
  const Value g = effective_gradient(start, gradient, sign, decay);
  const Value velocity = mul_add(buffer, momentum, g * weight);
  const Value direction = IsNesterov ? mul_add(velocity, momentum, g) : velocity;
  return updated(parameter, start - direction * rate, {velocity});
}

}  // namespace

SGD::SGD(const std::vector<Tensor>& params, const SGDOptions& options)
    : Optimizer(std::make_shared<OptimizerState>("SGD", params, moments_for(options)), options.lr),
      options_(options) {
  require_within(options.momentum, INFINITY, "momentum", "SGD");
  require_within(options.dampening, INFINITY, "dampening", "SGD");
  require_within(options.weight_decay, INFINITY, "weight_decay", "SGD");
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail<ValueError>("SGD", "nesterov needs momentum and no dampening, but they are ",
                     options.momentum, " and ", options.dampening);
  }
}

void SGD::step() {
  static const Formula weights("SGD", [](Value step, Value wide, Value damped) {
    return Values{step + 1, where(step == 0, 1, convert(damped, wide.dtype()))};
  });
  static const Formula plain("SGD", without_momentum);
  static const Formula classical("SGD", with_momentum<false>);
  static const Formula nesterov("SGD", with_momentum<true>);

  const auto scope = no_grad();
  const double sign = options_.maximize ? -1 : 1;
  const HostNumber live_rate = state().live_rate();
  MapBatch batch;
  for (const auto& [slot, gradient] : state().begin_step(weights, {1 - options_.dampening})) {
    const auto& [parameter, master, moments, counters] = *slot;
    const Parameter rate = live_rate.in(compute_type(parameter.dtype()), parameter.device());
    if (moments.empty()) {
      batch.add(plain.bind(parameter, slot->master_or_none(), gradient, sign, options_.weight_decay,
                           rate),
                slot->written());
      continue;
    }
    batch.add((options_.nesterov ? nesterov : classical)
                  .bind(parameter, slot->master_or_none(), gradient, sign, options_.weight_decay,
                        rate, moments[0], counters[1], options_.momentum),
              slot->written());
  }
  batch.run();
}

}  // namespace plait::optim
