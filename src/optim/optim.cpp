#include "plait/optim.hpp"

#include <cmath>
#include <set>

#include "dispatch/trace.hpp"
#include "optim/state.hpp"
#include "plait/ownership.hpp"

namespace plait::optim {

using detail::fail;
using detail::OptimizerState;

namespace {

using Groups = std::vector<std::shared_ptr<const OptimizerState>>;

const std::shared_ptr<const OptimizerState>& group_at(const Groups& groups, std::size_t group) {
  if (group >= groups.size())
    fail<IndexError>("lr", "there is no group ", group, " among ", groups.size());
  return groups[group];
}

/// The state's tensors under one way to name the parameters.
struct StateNames {
  StateNames(const Groups& groups, bool by_position) {
    std::size_t position = 0;
    for (const auto& group : groups) {
      for (std::size_t i = 0; i < group->slots.size(); ++i, ++position) {
        const OptimizerState::Slot& slot = group->slots[i];
        const std::string prefix =
            (by_position || group->names.empty() ? std::to_string(position) : group->names[i]) +
            '.';
        master_sources.emplace(prefix + "master", slot.parameter);
        if (slot.master) live.emplace(prefix + "master", *slot.master);
        if (!slot.counters.empty()) live.emplace(prefix + "step", slot.counters[0]);
        for (std::size_t j = 0; j < slot.moments.size(); ++j)
          live.emplace(prefix + group->moment_names[j], slot.moments[j]);
      }
    }
  }

  std::int64_t count_known(const std::map<std::string, Tensor>& state) const {
    return std::ranges::count_if(state, [&](const auto& entry) {
      return live.contains(entry.first) || master_sources.contains(entry.first);
    });
  }

  std::map<std::string, Tensor> live;
  /// Each parameter, under the name that its master has or would have.
  std::map<std::string, Tensor> master_sources;
};

}  // namespace

Parameters::Parameters(const nn::NamedParameters& named) {
  for (const auto& [name, tensor] : named) {
    names.push_back(name);
    tensors.push_back(tensor);
  }
}

void Optimizer::add(Group group) {
  if (detail::Trace::current() != nullptr && !groups_->empty())
    fail<ValueError>(group->function, "a replay cannot add a group; do that outside the function");
  std::set<const detail::TensorImpl*> tensors;
  std::set<std::string_view> names;
  Groups all = *groups_;
  all.push_back(std::move(group));
  for (const Group& each : all) {
    if (each->names.empty() != all[0]->names.empty())
      fail<ValueError>(each->function, "the parameters of all groups need names, or of none");
    for (const std::string& name : each->names) {
      if (!names.insert(name).second)
        fail<ValueError>(each->function, "two parameters are called \"", name, '"');
    }
    for (std::size_t i = 0; i < each->slots.size(); ++i) {
      if (tensors.insert(&detail::impl_of(each->slots[i].parameter)).second) continue;
      fail<ValueError>(each->function, "parameter ",
                       each->names.empty() ? std::to_string(tensors.size()) : each->names[i],
                       " is also given earlier");
    }
  }
  *groups_ = std::move(all);
}

const Groups& Optimizer::groups() const {
  if (detail::Trace* trace = detail::Trace::current()) {
    trace->add_guard({[all = groups_, count = groups_->size()] { return all->size() == count; },
                      "an optimizer got another group"});
  }
  return *groups_;
}

double Optimizer::lr(std::size_t group) const {
  const Group& state = group_at(*groups_, group);
  const double now = state->lr;
  detail::Trace* trace = detail::Trace::current();
  if (trace == nullptr) return now;
  if (const std::optional<double> written = trace->written_value(&state->lr)) return *written;
  trace->add_guard({[state, now] { return state->lr == now; },
                    "a learning rate that the function reads has changed"});
  return now;
}

void Optimizer::set_group_lr(std::size_t group, double lr) {
  const Group& state = group_at(*groups_, group);
  detail::require_within(lr, INFINITY, "lr", state->function);
  const auto write = [state, lr] { state->lr = lr; };
  detail::Trace* trace = detail::Trace::current();
  if (trace == nullptr) return write();
  trace->written_value(&state->lr) = lr;
  trace->add_host_write(write);
}

void Optimizer::set_lr(double lr) {
  const Groups& all = groups();
  const double first = all[0]->given_lr;
  if (first == 0 && std::ranges::any_of(all, [](const Group& x) { return x->given_lr != 0; })) {
    fail<ValueError>(all[0]->function, "the first group was given a rate of 0, so the others have ",
                     "no proportion to it; set the rate of each group");
  }
  for (std::size_t i = 0; i < all.size(); ++i)
    set_group_lr(i, first == 0 ? lr : lr * (all[i]->given_lr / first));
}

std::optional<Tensor> Optimizer::step(StepOptions options) {
  const auto scope = no_grad();
  const Groups& all = groups();
  detail::require_unmoved(all);
  const detail::Skip skip = options.skip_nonfinite ? detail::Skip(all) : detail::Skip();
  for (const Group& group : all) group->update(*group, skip);
  return skip.flag();
}

void Optimizer::zero_grad() {
  for (const Group& group : groups()) {
    for (const auto& slot : group->slots) slot.parameter.set_grad(std::nullopt);
  }
}

std::map<std::string, Tensor> Optimizer::state_dict() const {
  return StateNames(groups(), false).live;
}

void Optimizer::load_state_dict(const std::map<std::string, Tensor>& state) {
  const StateNames by_name(groups(), false);
  const StateNames by_position(groups(), true);
  const auto& [own, master_sources] =
      by_position.count_known(state) > by_name.count_known(state) ? by_position : by_name;
  std::map<std::string, Shape> shapes;
  for (const auto& [name, tensor] : own) shapes.emplace(name, tensor.shape());
  // Masters are optional both ways, so a state fits parameters of any precision.
  detail::require_state_fits(state, shapes, master_sources);
  Tensors converted;
  for (const auto& [name, tensor] : own) {
    const Tensor& given = state.contains(name) ? state.at(name) : master_sources.at(name);
    converted.push_back(given.detach().astype(tensor.dtype(), {false, tensor.device()}));
  }
  auto next = converted.begin();
  for (const auto& [name, tensor] : own) tensor.assign(*next++);
}

}  // namespace plait::optim

void plait::detail::OwnershipWalk::add(const optim::Optimizer& optimizer) {
  if (!owns(optimizer.groups_)) return;
  for (const auto& group : *optimizer.groups_) {
    if (!owns(group)) continue;
    for (const OptimizerState::Slot& slot : group->slots) add(slot.parameter);
  }
}
