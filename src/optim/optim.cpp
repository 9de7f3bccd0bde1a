#include "plait/optim.hpp"

#include <cmath>
#include <set>

#include "ops/formula.hpp"
#include "plait/creation.hpp"
#include "plait/operators.hpp"

namespace plait::optim {

using detail::fail;
using detail::Formula;
using detail::Value;
using detail::Values;

namespace {

void require_within(double value, double limit, const char* name, const char* function) {
  if (!(value >= 0 && value < limit)) {
    fail<ValueError>(function, name, " is ", value, " but must be at least 0 and below ", limit);
  }
}

}  // namespace

AdamW::AdamW(const std::vector<Tensor>& params, const AdamWOptions& options) : options_(options) {
  set_lr(options.lr);
  require_within(options.betas.first, 1, "the first beta", "AdamW");
  require_within(options.betas.second, 1, "the second beta", "AdamW");
  require_within(options.eps, INFINITY, "eps", "AdamW");
  require_within(options.weight_decay, INFINITY, "weight_decay", "AdamW");
  std::set<const detail::TensorImpl*> seen;
  for (const Tensor& parameter : params) {
    if (!parameter.dtype().is_floating()) {
      fail<TypeError>("AdamW", "parameter ", slots_.size(), " is ", parameter.dtype(),
                      ", not floating");
    }
    if (!seen.insert(&detail::impl_of(parameter)).second) {
      fail<ValueError>("AdamW", "parameter ", slots_.size(), " is also given earlier");
    }
    const TensorOptions wide{.dtype = detail::compute_type(parameter.dtype())};
    slots_.push_back({parameter, zeros({}, {int64, parameter.device()}),
                      zeros_like(parameter, wide), zeros_like(parameter, wide)});
  }
}

void AdamW::set_lr(double lr) {
  require_within(lr, INFINITY, "lr", "AdamW");
  options_.lr = lr;
}

void AdamW::step() {
  // The step count stays on the device, so that the update never waits for the host.
  static const Formula corrections(
      "AdamW", [](Value step, Value lr, Value log_beta1, Value log_beta2, Value wide) {
        const Value steps = convert(step, wide.dtype());
        return Values{lr / -expm1(steps * log_beta1), rsqrt(-expm1(steps * log_beta2))};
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
  for (const auto& [parameter, step, mean, square] : slots_) {
    const std::optional<Tensor> gradient = parameter.grad();
    if (!gradient) continue;
    step += 1;
    const Tensors factors =
        corrections.bind(step, options_.lr, std::log(beta1), std::log(beta2), mean.dtype())
            .run_all();
    update
        .bind(parameter, *gradient, mean, square, factors[0], factors[1], 1 - beta1, 1 - beta2,
              options_.eps, 1 - options_.lr * options_.weight_decay)
        .run_into(std::array{parameter, mean, square});
  }
}

void AdamW::zero_grad() {
  for (const Slot& slot : slots_) slot.parameter.set_grad(std::nullopt);
}

std::map<std::string, Tensor> AdamW::state_dict() const {
  std::map<std::string, Tensor> state;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    state.emplace(detail::text(i, ".step"), slots_[i].step);
    state.emplace(detail::text(i, ".exp_avg"), slots_[i].exp_avg);
    state.emplace(detail::text(i, ".exp_avg_sq"), slots_[i].exp_avg_sq);
  }
  return state;
}

void AdamW::load_state_dict(const std::map<std::string, Tensor>& state) {
  constexpr const char* function = "load_state_dict";
  const std::map<std::string, Tensor> own = state_dict();
  for (const auto& [name, given] : state) {
    if (!own.contains(name)) fail<ValueError>(function, "this optimizer has no \"", name, '"');
  }
  Tensors converted;
  for (const auto& [name, tensor] : own) {
    const auto given = state.find(name);
    if (given == state.end()) fail<ValueError>(function, "the state lacks \"", name, '"');
    if (given->second.shape() != tensor.shape()) {
      fail<ValueError>(function, '"', name, "\" is ", given->second.shape(), " but must be ",
                       tensor.shape());
    }
    converted.push_back(given->second.detach().astype(tensor.dtype(), {false, tensor.device()}));
  }
  auto next = converted.begin();
  for (const auto& [name, tensor] : own) tensor.assign(*next++);
}

Tensor clip_grad_norm(const std::vector<Tensor>& params, double max_norm) {
  static const Formula square("clip_grad_norm", [](Value g) { return real(widen(g) * conj(g)); });
  static const Formula shrinkage(
      "clip_grad_norm", [](Value norm, Value limit) { return minimum(limit / (norm + 1e-6), 1); });
  if (!(max_norm >= 0)) fail<ValueError>("clip_grad_norm", "max_norm is ", max_norm);
  const auto scope = no_grad();
  Tensors gradients;
  Tensor total;
  for (const Tensor& parameter : params) {
    const std::optional<Tensor> gradient = parameter.grad();
    if (!gradient) continue;
    gradients.push_back(*gradient);
    const detail::AxisSet all_axes({}, gradient->ndim(), "clip_grad_norm");
    const Tensor part = square.bind(*gradient).reduce(detail::Combine::add, all_axes, false);
    total = total.defined() ? total + part : part;
  }
  if (gradients.empty())
    return zeros({}, {.device = params.empty() ? Device() : params[0].device()});
  Tensor norm = sqrt(total);
  const Tensor factor = shrinkage(norm, max_norm);
  for (const Tensor& gradient : gradients) gradient *= factor;
  return norm;
}

}  // namespace plait::optim
