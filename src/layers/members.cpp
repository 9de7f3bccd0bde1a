// Walks over a layer's members.

#include "layers/members.hpp"

#include <bit>
#include <typeinfo>
#include <utility>

#include "nn/compressed_weight.hpp"

namespace plait::detail {
namespace {

using MemberCallback = std::function<void(const std::string&, const nn::Member&)>;

void walk_members(nn::Module& layer, const std::string& prefix, const MemberCallback& see) {
  layer.visit_all(nn::Visitor([&](const nn::Member& member) {
    const std::string path = prefix + std::string(member.name);
    see(path, member);
    if (auto* const* inner = std::get_if<nn::Module*>(&member.place))
      walk_members(**inner, path + '.', see);
  }));
}

/// Appends the value of a setting, or the type of a layer.
struct SettingWords {
  void operator()(double number) const { words.push_back(std::bit_cast<std::uint64_t>(number)); }
  void operator()(std::int64_t number) const { words.push_back(number); }
  void operator()(bool flag) const { words.push_back(flag ? 1 : 0); }
  void operator()(const nn::Padding& padding) const { (*this)(padding.counts); }
  void operator()(const nn::Module& layer) const { words.push_back(typeid(layer).hash_code()); }
  void operator()(const Tensor& /*tensor*/) const {}
  void operator()(const nn::Member::Weight& /*weight*/) const {}
  template <std::ranges::range List>
  void operator()(const List& list) const {
    words.push_back(list.size());
    words.insert(words.end(), list.begin(), list.end());
  }
  template <class T>
  void operator()(const std::optional<T>& value) const {
    (*this)(value.has_value());
    if (value) (*this)(*value);
  }
  template <class T>
  void operator()(T* place) const {
    (*this)(std::as_const(*place));
  }

  std::vector<std::uint64_t>& words;
};

}  // namespace

void for_each_member(const nn::Module& layer, const MemberCallback& see) {
  // One `visit` serves reading and writing. Callers with a constant layer only read.
  walk_members(const_cast<nn::Module&>(layer), "", see);
}

std::optional<HeldTensor> HeldTensor::of(const std::string& path, const nn::Member& member) {
  HeldTensor held{path, member.role, nullptr, nullptr};
  std::visit(Overloaded{[&](Tensor* x) { held.tensor = x; },
                        [&](std::optional<Tensor>* x) { held.tensor = *x ? &**x : nullptr; },
                        [&](nn::Member::Weight weight) {
                          held.tensor = weight.dense;
                          held.packed = weight.packed;
                        },
                        [](auto /*other*/) {}},
             member.place);
  if (held.tensor == nullptr || !(held.is_packed() || held.tensor->defined())) return std::nullopt;
  return held;
}

const void* HeldTensor::identity() const {
  if (!is_packed()) return &impl_of(*tensor);
  const auto storage = [](const Tensor& x) -> const void* { return array_of(x).storage.get(); };
  return PackedAccess::visit(
      **packed, "Module",
      Overloaded{storage, [&](const sparse::Sparse24& pruned) { return storage(pruned.values()); },
                 [&](const CompressedWeight& weight) { return storage(weight.data); }});
}

std::vector<HeldTensor> tensors_held_by(const nn::Module& layer) {
  std::vector<HeldTensor> found;
  for_each_member(layer, [&](const std::string& path, const nn::Member& member) {
    if (auto held = HeldTensor::of(path, member)) found.push_back(*std::move(held));
  });
  return found;
}

}  // namespace plait::detail

namespace plait::nn {

void Module::append_leaves(std::vector<Tensor>& tensors, std::vector<std::uint64_t>& words) const {
  const detail::SettingWords append{words};
  append(*this);
  detail::for_each_member(*this, [&](const std::string& path, const Member& member) {
    words.push_back(std::hash<std::string>()(path));
    std::visit(append, member.place);
    const auto held = detail::HeldTensor::of(path, member);
    if (!held) return;
    // A packed weight never changes, so a trace may capture it.
    words.push_back(held->is_packed() ? reinterpret_cast<std::uintptr_t>(held->identity()) : 0);
    if (!held->is_packed()) tensors.push_back(*held->tensor);
  });
}

void Module::set_leaves(const std::function<Tensor()>& next) {
  for (const detail::HeldTensor& held : detail::tensors_held_by(*this)) {
    if (!held.is_packed()) *held.tensor = next();
  }
}

}  // namespace plait::nn
