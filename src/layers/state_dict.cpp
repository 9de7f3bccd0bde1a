// Saving and loading a layer's tensors.

#include <set>

#include "layers/members.hpp"
#include "plait/autograd.hpp"

namespace plait::nn {

using detail::HeldTensor;

namespace {

using StateDict = std::map<std::string, Tensor>;

std::vector<HeldTensor> saved_members(const Module& layer) {
  std::vector<HeldTensor> members = detail::tensors_held_by(layer);
  std::erase_if(members, [](const HeldTensor& held) { return held.role == Role::transient; });
  return members;
}

/// A load, which finds everything that is wrong before it writes anything.
class StateLoad {
 public:
  StateLoad(const Module& layer, const StateDict& state)
      : members_(saved_members(layer)), state_(state) {
    for (const auto& [name, tensor] : state) unused_.insert(name);
    for (const HeldTensor& held : members_) {
      if (!held.is_packed()) storages_.insert(detail::array_of(*held.tensor).storage.get());
      if (const std::optional<Entry> entry = take(held)) {
        found_.emplace(held.identity(), *entry);
        check_shape(held, *entry);
      }
    }
    for (const HeldTensor& held : members_) {
      if (!found_.contains(held.identity())) mismatch.missing_keys.push_back(held.name);
    }
    mismatch.unexpected_keys.assign(unused_.begin(), unused_.end());
  }

  void require_fit(bool strict) const {
    std::string faults = misshapen_;
    const auto list = [&](const char* what, const std::vector<std::string>& names) {
      for (std::size_t i = 0; strict && i < names.size(); ++i)
        faults += detail::text(i == 0 ? what : ", ", '"', names[i], '"');
    };
    list("; the state lacks ", mismatch.missing_keys);
    list("; the layer has no ", mismatch.unexpected_keys);
    if (!faults.empty()) detail::fail<ValueError>("load_state_dict", faults.substr(2));
  }

  void write() const {
    const auto scope = no_grad();
    std::map<const void*, Entry> ready;
    std::vector<std::pair<const HeldTensor*, const Entry*>> writes;
    for (const HeldTensor& held : members_) {
      const auto found = found_.find(held.identity());
      if (found == found_.end()) continue;
      const bool is_first = !ready.contains(found->first);
      if (is_first) ready.emplace(found->first, fitted(held, found->second));
      if (is_first || held.is_packed()) writes.emplace_back(&held, &ready.at(found->first));
    }
    for (const auto& [held, entry] : writes) {
      if (const auto* packed = std::get_if<PackedWeight>(entry)) {
        *held->packed = *packed;
      } else {
        held->tensor->assign(std::get<Tensor>(*entry));
      }
    }
  }

  StateMismatch mismatch;

 private:
  using Entry = std::variant<Tensor, PackedWeight>;

  /// The tensor of the member's name, or the packed weight whose parts are named after it.
  std::optional<Entry> take(const HeldTensor& held) {
    if (const auto found = state_.find(held.name); found != state_.end()) {
      unused_.erase(held.name);
      return found->second.detach();
    }
    if (held.packed == nullptr) return std::nullopt;
    const std::string prefix = held.name + '.';
    StateDict parts;
    for (auto part = state_.lower_bound(prefix);
         part != state_.end() && part->first.starts_with(prefix); ++part) {
      parts.emplace(part->first.substr(prefix.size()), part->second);
    }
    if (!parts.contains("blocks") && !parts.contains("values")) return std::nullopt;
    for (const auto& [name, part] : parts) unused_.erase(prefix + name);
    return PackedWeight::from_state_dict(parts);
  }

  void check_shape(const HeldTensor& held, const Entry& entry) {
    const Shape given = std::visit([](const auto& x) -> Shape { return x.shape(); }, entry);
    const Shape own = held.is_packed() ? (*held.packed)->shape() : held.tensor->shape();
    if (given != own)
      misshapen_ += detail::text("; \"", held.name, "\" is ", given, " but must be ", own);
  }

  /// The entry in the member's form, and on its device.
  Entry fitted(const HeldTensor& held, const Entry& entry) const {
    const Tensor* given = std::get_if<Tensor>(&entry);
    if (held.is_packed()) {
      const Device device = (*held.packed)->device();
      return given != nullptr ? pack(given->to_device(device))
                              : std::get<PackedWeight>(entry).to_device(device);
    }
    const CastOptions options{
        // An entry may be another of the layer's own tensors, which an earlier write would change.
        .copy = given != nullptr && storages_.contains(detail::array_of(*given).storage.get()),
        .device = held.tensor->device()};
    const DType dtype = held.tensor->dtype();
    return (given != nullptr ? *given : std::get<PackedWeight>(entry).astype(dtype))
        .astype(dtype, options);
  }

  std::vector<HeldTensor> members_;
  const StateDict& state_;
  std::set<std::string> unused_;
  std::set<const detail::Storage*> storages_;
  /// By the identity of what each is for.
  std::map<const void*, Entry> found_;
  std::string misshapen_;
};

}  // namespace

std::map<std::string, Tensor> Module::state_dict() const {
  StateDict state;
  const auto add = [&](const std::string& name, const Tensor& x) {
    if (!state.emplace(name, x).second)
      detail::fail<ValueError>("state_dict", "two members are called \"", name, '"');
  };
  for (const HeldTensor& held : saved_members(*this)) {
    if (!held.is_packed()) {
      add(held.name, held.tensor->detach());
      continue;
    }
    for (const auto& [part, x] : (*held.packed)->state_dict())
      add(part == "weight" ? held.name : held.name + '.' + part, x);
  }
  return state;
}

StateMismatch Module::load_state_dict(const std::map<std::string, Tensor>& state,
                                      LoadStateOptions options) {
  const StateLoad load(*this, state);
  load.require_fit(options.strict);
  load.write();
  return load.mismatch;
}

}  // namespace plait::nn
