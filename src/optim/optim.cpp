#include "plait/optim.hpp"

#include <cmath>

#include "dispatch/trace.hpp"
#include "optim/state.hpp"

namespace plait::optim {

using detail::fail;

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
  // Masters are optional both ways, so a state fits parameters of any precision.
  std::map<std::string, Tensor> fallbacks;
  for (std::size_t i = 0; i < state_->slots.size(); ++i)
    fallbacks.emplace(detail::OptimizerState::master_name(i), state_->slots[i].parameter);
  for (const auto& [name, given] : state) {
    if (!own.contains(name) && !fallbacks.contains(name))
      fail<ValueError>(function, "this optimizer has no \"", name, '"');
  }
  Tensors converted;
  for (const auto& [name, tensor] : own) {
    if (!state.contains(name) && !fallbacks.contains(name))
      fail<ValueError>(function, "the state lacks \"", name, '"');
    const Tensor& given = state.contains(name) ? state.at(name) : fallbacks.at(name);
    if (given.shape() != tensor.shape()) {
      fail<ValueError>(function, '"', name, "\" is ", given.shape(), " but must be ",
                       tensor.shape());
    }
    converted.push_back(given.detach().astype(tensor.dtype(), {false, tensor.device()}));
  }
  auto next = converted.begin();
  for (const auto& [name, tensor] : own) tensor.assign(*next++);
}

}  // namespace plait::optim
