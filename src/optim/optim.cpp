#include "plait/optim.hpp"

#include <algorithm>
#include <cmath>

#include "dispatch/trace.hpp"
#include "ops/kit/map_batch.hpp"
#include "optim/state.hpp"
#include "plait/creation.hpp"
#include "plait/operators.hpp"

namespace plait::optim {

using detail::fail;
using detail::Formula;
using detail::Value;

Optimizer::Optimizer(std::shared_ptr<const detail::OptimizerState> state, double lr)
    : state_(std::move(state)) {
  state_->lr = lr;
  set_lr(lr);
}

double Optimizer::lr() const {
  const double now = state_->lr;
  detail::Trace* trace = detail::Trace::current();
  if (trace == nullptr) return now;
  if (const std::optional<double> written = trace->written_value(&state_->lr)) return *written;
  trace->add_guard({[state = state_, now] { return state->lr == now; },
                    "a learning rate that the function reads has changed"});
  return now;
}

void Optimizer::set_lr(double lr) {
  detail::require_within(lr, INFINITY, "lr", state_->function);
  const auto write = [state = state_, lr] { state->lr = lr; };
  detail::Trace* trace = detail::Trace::current();
  if (trace == nullptr) return write();
  trace->written_value(&state_->lr) = lr;
  trace->add_host_write(write);
}

void Optimizer::zero_grad() {
  for (const auto& slot : state_->slots) slot.parameter.set_grad(std::nullopt);
}

std::map<std::string, Tensor> Optimizer::state_dict() const { return state_->named(); }

void Optimizer::load_state_dict(const std::map<std::string, Tensor>& state) {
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
  static const Formula scaled("clip_grad_norm",
                              [](Value g, Value factor) { return cast(g * factor, g.dtype()); });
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
    total = total.defined() ? total + part.to_device(total.device()) : part;
  }
  if (gradients.empty())
    return zeros({}, {.device = params.empty() ? Device() : params[0].device()});
  Tensor norm = sqrt(total);
  Tensors factors{shrinkage(norm, max_norm)};
  detail::MapBatch batch;
  for (const Tensor& gradient : gradients) {
    const auto on_device = [&](const Tensor& x) { return x.device() == gradient.device(); };
    if (std::ranges::none_of(factors, on_device))
      factors.push_back(factors[0].to_device(gradient.device()));
    batch.add(scaled.bind(gradient, *std::ranges::find_if(factors, on_device)), {&gradient, 1});
  }
  batch.run();
  return norm;
}

}  // namespace plait::optim
