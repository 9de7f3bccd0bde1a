#include "optim/state.hpp"

#include <algorithm>
#include <set>

#include "ops/kit/map_batch.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"

namespace plait::detail {

void require_within(double value, double limit, const char* name, const char* function) {
  if (!(value >= 0 && value < limit)) {
    fail<ValueError>(function, name, " is ", value, " but must be at least 0 and below ", limit);
  }
}

void require_leaves(const Tensors& parameters, const char* function) {
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].requires_grad() || impl_of(parameters[i]).is_leaf) continue;
    fail<ValueError>(function, "parameter ", i,
                     " is computed from another tensor, so it never gets ",
                     "a grad; pass that one, or detach this one and set its requires_grad");
  }
}

Tensors OptimizerState::Slot::written() const {
  Tensors tensors;
  tensors.reserve(moments.size() + 2);
  tensors.push_back(parameter);
  tensors.insert(tensors.end(), moments.begin(), moments.end());
  if (master) tensors.push_back(*master);
  return tensors;
}

OptimizerState::OptimizerState(const char* optimizer, const Tensors& parameters,
                               std::vector<const char*> names)
    : function(optimizer), moment_names(std::move(names)) {
  if (parameters.empty())
    fail<ValueError>(function, "there are no parameters; an iterator may have been used up");
  require_leaves(parameters, function);
  std::set<const TensorImpl*> seen;
  for (const Tensor& parameter : parameters) {
    if (!parameter.dtype().is_floating()) {
      fail<TypeError>(function, "parameter ", slots.size(), " is ", parameter.dtype(),
                      ", not floating");
    }
    if (!seen.insert(&impl_of(parameter)).second) {
      fail<ValueError>(function, "parameter ", slots.size(), " is also given earlier");
    }
    Tensors moments(moment_names.size());
    for (Tensor& moment : moments)
      moment = zeros_like(parameter, {.dtype = compute_type(parameter.dtype())});
    std::optional<Tensor> master;
    if (is_narrow_float(parameter.dtype())) master = parameter.detach().astype(float32);
    slots.push_back({parameter, std::move(master), std::move(moments), {}});
  }
  if (!moment_names.empty()) open_ledgers();
}

void OptimizerState::open_ledgers() {
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const Tensor& moment = slots[i].moments[0];
    const auto found = std::ranges::find_if(ledgers, [&](const Ledger& ledger) {
      return ledger.device == moment.device() && ledger.dtype == moment.dtype();
    });
    if (found == ledgers.end()) {
      ledgers.push_back({moment.device(), moment.dtype(), {i}, {}});
    } else {
      found->slots.push_back(i);
    }
  }
  for (auto& [device, dtype, members, counters] : ledgers) {
    while (counters.size() <= moment_names.size()) {
      counters.push_back(zeros({std::ssize(members)}, {counters.empty() ? int64 : dtype, device}));
      const Tensors entries = unstack(counters.back());
      for (std::size_t i = 0; i < members.size(); ++i)
        slots[members[i]].counters.push_back(entries[i]);
    }
  }
}

std::vector<OptimizerState::Active> OptimizerState::begin_step(
    const Formula& advance, std::initializer_list<HostNumber> numbers) const {
  std::vector<Active> active;
  active.reserve(slots.size());
  for (const Slot& slot : slots)
    active.push_back({&slot, slot.parameter.grad().value_or(Tensor())});

  MapBatch batch;
  for (const Ledger& ledger : ledgers) {
    std::vector<Parameter> given;
    for (const HostNumber& number : numbers)
      given.push_back(number.in(ledger.dtype, ledger.device));
    const auto is_idle = [&](std::size_t slot) { return !active[slot].gradient.defined(); };
    // Each run of parameters that have gradients is one slice. Usually there is only one.
    const auto end = ledger.slots.end();
    for (auto first = std::find_if_not(ledger.slots.begin(), end, is_idle); first != end;) {
      const auto last = std::find_if(first, end, is_idle);
      Tensors counters = ledger.counters;
      for (Tensor& x : counters) x = narrow(x, 0, first - ledger.slots.begin(), last - first);
      std::vector<Argument> arguments{Argument(counters[0]), Argument(ledger.dtype)};
      arguments.insert(arguments.end(), given.begin(), given.end());
      batch.add(advance.bind_all(arguments), counters);
      first = std::find_if_not(last, end, is_idle);
    }
  }
  batch.run();
  std::erase_if(active, [](const Active& entry) { return !entry.gradient.defined(); });
  return active;
}

HostNumber OptimizerState::live_rate(double scale, double shift) const {
  return HostNumber([self = shared_from_this(), scale, shift] { return self->lr * scale + shift; });
}

std::map<std::string, Tensor> OptimizerState::named() const {
  std::map<std::string, Tensor> state;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (const std::optional<Tensor>& master = slots[i].master)
      state.emplace(master_name(i), *master);
    if (moment_names.empty()) continue;
    state.emplace(text(i, ".step"), slots[i].counters[0]);
    for (std::size_t j = 0; j < moment_names.size(); ++j)
      state.emplace(text(i, '.', moment_names[j]), slots[i].moments[j]);
  }
  return state;
}

}  // namespace plait::detail
