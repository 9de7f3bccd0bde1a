#include "optim/state.hpp"

#include <algorithm>
#include <cmath>

#include "ops/kit/map_batch.hpp"
#include "optim/replaced.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"

namespace plait::detail {

void require_within(double value, double limit, const char* name, const char* function) {
  if (!(value >= 0 && value < limit)) {
    fail<ValueError>(function, name, " is ", value, " but must be at least 0 and below ", limit);
  }
}

std::string label_of(const optim::Parameters& parameters, std::size_t position) {
  return position < parameters.names.size() ? parameters.names[position] : text(position);
}

void require_leaves(const optim::Parameters& parameters, const char* function) {
  for (std::size_t i = 0; i < parameters.tensors.size(); ++i) {
    const Tensor& parameter = parameters.tensors[i];
    if (!parameter.requires_grad() || impl_of(parameter).is_leaf) continue;
    fail<ValueError>(function, "parameter ", label_of(parameters, i),
                     " is computed from another tensor, so it never gets ",
                     "a grad; pass that one, or detach this one and set its requires_grad");
  }
}

void require_state_fits(const std::map<std::string, Tensor>& state,
                        const std::map<std::string, Shape>& shapes,
                        const std::map<std::string, Tensor>& optional) {
  std::string faults;
  for (const auto& [name, given] : state) {
    if (!shapes.contains(name) && !optional.contains(name))
      faults += text("; this optimizer has no \"", name, '"');
  }
  for (const auto& [name, shape] : shapes) {
    const auto found = state.find(name);
    if (found == state.end()) {
      if (!optional.contains(name)) faults += text("; the state lacks \"", name, '"');
    } else if (found->second.shape() != shape) {
      faults += text("; \"", name, "\" is ", found->second.shape(), " but must be ", shape);
    }
  }
  if (!faults.empty()) fail<ValueError>("load_state_dict", faults.substr(2));
}

void require_unmoved(OptimizerGroups groups) {
  for (const auto& group : groups) {
    for (const OptimizerState::Slot& slot : group->slots) {
      // One that still gets a gradient belongs to a layer of which only a copy was moved.
      if (!impl_of(slot.parameter).is_leaf || slot.parameter.grad() ||
          !was_replaced(slot.parameter))
        continue;
      fail<ValueError>(group->function, "to_device or astype has given the layer new parameters; ",
                       "make the optimizer afterwards");
    }
  }
}

Skip::Skip(OptimizerGroups groups) {
  // 0 times an infinity is NaN, so this sum is NaN or 0.
  static const Formula poison("step", [](Value g) { return convert(widen(g) * 0, float32); });
  static const Formula is_poisoned("step", [](Value term) { return isnan(term); });
  const Device first = groups[0]->slots[0].parameter.device();
  Tensors parts{zeros({}, {.device = first})};
  std::vector devices{first};
  for (const auto& group : groups) {
    for (const OptimizerState::Slot& slot : group->slots) {
      const Device device = slot.parameter.device();
      if (std::ranges::find(devices, device) == devices.end()) devices.push_back(device);
      if (const std::optional<Tensor> g = slot.parameter.grad(); g && g->size() > 0) {
        parts.push_back(poison.bind(*g)
                            .reduce(Combine::add, AxisSet({}, g->ndim(), "step"), false)
                            .to_device(first));
      }
    }
  }
  const Tensor flag = is_poisoned(stack(parts).sum());
  for (const Device device : devices) flags_.push_back(flag.to_device(device));
}

Argument Skip::on(Device device) const {
  if (flags_.empty()) return false;
  return *std::ranges::find(flags_, device, &Tensor::device);
}

Tensors OptimizerState::Slot::written() const {
  Tensors tensors;
  tensors.reserve(moments.size() + 2);
  tensors.push_back(parameter);
  tensors.insert(tensors.end(), moments.begin(), moments.end());
  if (master) tensors.push_back(*master);
  return tensors;
}

OptimizerState::OptimizerState(const char* optimizer, const optim::Parameters& parameters,
                               double rate, std::vector<const char*> moments, std::size_t factors,
                               Update step)
    : function(optimizer),
      moment_names(std::move(moments)),
      update(std::move(step)),
      names(parameters.names),
      given_lr(rate),
      lr(rate) {
  require_within(rate, INFINITY, "lr", function);
  if (parameters.tensors.empty())
    fail<ValueError>(function, "there are no parameters; an iterator may have been used up");
  if (!names.empty() && names.size() != parameters.tensors.size())
    fail<ValueError>(function, names.size(), " names are not one for each parameter");
  require_leaves(parameters, function);
  for (const Tensor& parameter : parameters.tensors) {
    if (!parameter.dtype().is_floating()) {
      fail<TypeError>(function, "parameter ", label_of(parameters, slots.size()), " is ",
                      parameter.dtype(), ", not floating");
    }
    Tensors own(moment_names.size());
    for (Tensor& moment : own)
      moment = zeros_like(parameter, {.dtype = compute_type(parameter.dtype())});
    std::optional<Tensor> master;
    if (is_narrow_float(parameter.dtype())) master = parameter.detach().astype(float32);
    slots.push_back({parameter, std::move(master), std::move(own), {}});
  }
  if (!moment_names.empty()) open_ledgers(factors);
}

void OptimizerState::open_ledgers(std::size_t factors) {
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
    while (counters.size() <= factors) {
      counters.push_back(zeros({std::ssize(members)}, {counters.empty() ? int64 : dtype, device}));
      const Tensors entries = unstack(counters.back());
      for (std::size_t i = 0; i < members.size(); ++i)
        slots[members[i]].counters.push_back(entries[i]);
    }
  }
}

std::vector<OptimizerState::Active> OptimizerState::begin_step(
    const Formula& advance, const Skip& skip, std::initializer_list<HostNumber> numbers) const {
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
      std::vector<Argument> arguments{Argument(counters[0]), skip.on(ledger.device),
                                      Argument(ledger.dtype)};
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

}  // namespace plait::detail
