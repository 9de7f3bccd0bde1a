// A layer's training flag, its parameters, and moving them.

#include "plait/module.hpp"

#include <unordered_map>
#include <unordered_set>

#include "dispatch/trace.hpp"
#include "layers/members.hpp"
#include "optim/replaced.hpp"

namespace plait::nn {

using detail::HeldTensor;

namespace {

using TensorOrPacked = std::variant<Tensor, PackedWeight>;

/// `convert(x)`, which is a leaf like x if that is one, and otherwise passes gradients on.
Tensor converted(const Tensor& x, const std::function<Tensor(const Tensor&)>& convert) {
  if (!detail::impl_of(x).is_leaf) return convert(x);
  const Tensor leaf = convert(x.detach()).detach().set_requires_grad();
  if (const std::optional<Tensor> gradient = x.grad()) leaf.set_grad(convert(*gradient));
  return leaf;
}

/// Gives members what `replacement` has for them, if anything. Members that shared a tensor still
/// do, and nothing changes unless all replacements can be made.
void replace_members(
    Module& layer,
    const std::function<std::optional<TensorOrPacked>(const HeldTensor&)>& replacement) {
  std::vector<std::pair<HeldTensor, TensorOrPacked>> changes;
  std::unordered_map<const void*, TensorOrPacked> made;
  for (const HeldTensor& held : detail::tensors_held_by(layer)) {
    auto found = made.find(held.identity());
    if (found == made.end()) {
      std::optional<TensorOrPacked> fresh = replacement(held);
      if (!fresh) continue;
      found = made.emplace(held.identity(), *std::move(fresh)).first;
    }
    if (held.packed != nullptr || std::holds_alternative<Tensor>(found->second))
      changes.emplace_back(held, found->second);
  }
  for (auto& [held, fresh] : changes) {
    if (auto* packed = std::get_if<PackedWeight>(&fresh)) {
      *held.packed = std::move(*packed);
      *held.tensor = Tensor();
    } else {
      detail::note_replaced(*held.tensor);
      *held.tensor = std::get<Tensor>(std::move(fresh));
    }
  }
}

}  // namespace

Module& Module::operator=(const Module& other) {
  if (this != &other) set_own_mode(other.training());
  return *this;
}

bool Module::training() const {
  const auto read = [&] {
    detail::Trace* trace = detail::Trace::current();
    if (trace == nullptr) return *training_;
    if (const std::optional<double> written = trace->written_value(training_.get()))
      return *written != 0;
    trace->add_guard({[flag = training_, now = *training_] { return *flag == now; },
                      "a layer was switched between train and eval"});
    return *training_;
  };
  if (!detail::RecomputeLog::is_open()) return read();
  // A checkpointed function runs again in the mode of its first run.
  return detail::RecomputeLog::take([&] {
           return detail::HostInput{{read() ? 1U : 0U}};
         }).words[0] != 0;
}

void Module::set_own_mode(bool mode) {
  const auto write = [flag = training_, mode] { *flag = mode; };
  detail::Trace* trace = detail::Trace::current();
  if (trace == nullptr) return write();
  trace->written_value(training_.get()) = mode ? 1 : 0;
  trace->add_host_write(write);
}

Module& Module::train(bool mode) {
  set_own_mode(mode);
  visit(Visitor([&](const Member& member) {
    if (auto* const* inner = std::get_if<Module*>(&member.place)) (*inner)->train(mode);
  }));
  return *this;
}

void Module::visit_all(const Visitor& v) {
  v("training", *training_);
  visit(v);
}

NamedParameters Module::named_parameters() const {
  NamedParameters found;
  std::unordered_set<const void*> seen;
  for (const HeldTensor& held : detail::tensors_held_by(*this)) {
    if (held.role == Role::parameter && !held.is_packed() && held.tensor->dtype().is_inexact() &&
        seen.insert(held.identity()).second) {
      found.emplace_back(held.name, *held.tensor);
    }
  }
  return found;
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> found;
  for (auto& [name, parameter] : named_parameters()) found.push_back(std::move(parameter));
  return found;
}

void Module::set_parameters(const std::vector<Tensor>& parameters) {
  const std::vector<Tensor> old = this->parameters();
  if (parameters.size() != old.size()) {
    detail::fail<ValueError>("set_parameters", "the layer has ", old.size(), " parameters, not ",
                             parameters.size());
  }
  std::unordered_map<const void*, Tensor> replacements;
  for (std::size_t i = 0; i < old.size(); ++i)
    replacements.emplace(&detail::impl_of(old[i]), parameters[i]);
  for (const HeldTensor& held : detail::tensors_held_by(*this)) {
    if (const auto found = replacements.find(held.identity()); found != replacements.end())
      *held.tensor = found->second;
  }
}

Module& Module::to_device(Device device) {
  replace_members(*this, [&](const HeldTensor& held) -> std::optional<TensorOrPacked> {
    if (held.is_packed()) return (*held.packed)->to_device(device);
    if (held.tensor->device() == device) return std::nullopt;
    return converted(*held.tensor, [&](const Tensor& x) { return x.to_device(device); });
  });
  return *this;
}

Module& Module::astype(DType dtype) {
  if (!dtype.is_floating()) {
    detail::fail<TypeError>("astype", "a layer's dtype must be floating, not ", dtype,
                            "; pack takes block dtypes");
  }
  replace_members(*this, [&](const HeldTensor& held) -> std::optional<TensorOrPacked> {
    const DType wanted = held.role == Role::statistic ? detail::compute_type(dtype) : dtype;
    if (held.is_packed() || !held.tensor->dtype().is_floating() || held.tensor->dtype() == wanted)
      return std::nullopt;
    return converted(*held.tensor, [&](const Tensor& x) { return x.astype(wanted); });
  });
  return *this;
}

Module& Module::pack(std::optional<DType> dtype) {
  replace_members(*this, [&](const HeldTensor& held) -> std::optional<TensorOrPacked> {
    if (held.packed == nullptr || held.is_packed()) return std::nullopt;
    const Tensor dense = held.tensor->detach();
    return nn::pack(dtype && *dtype != dense.dtype() ? dense.astype(*dtype) : dense);
  });
  return *this;
}

}  // namespace plait::nn
