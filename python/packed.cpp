// `PackedWeight`, and the functions that take one.

#include "plait/packed.hpp"

#include <nanobind/stl/map.h>

#include "binding.hpp"
#include "plait/nn.hpp"

namespace plait::python {
namespace {

using nn::PackedWeight;

void bind_packed_weight(nb::module_& m) {
  nb::class_<PackedWeight> weight(m, "PackedWeight", docstring(m, "PackedWeight"));
  def_property(weight, "shape", &PackedWeight::shape);
  def_property(weight, "device", &PackedWeight::device);
  def_property(weight, "nbytes", &PackedWeight::nbytes);
  def(weight, "astype", &PackedWeight::astype, "dtype"_a);
  def(
      weight, "to_device",
      [](const PackedWeight& w, const DeviceArgument::value_type& device) {
        return w.to_device(resolve_or_cpu(device));
      },
      "device"_a);
  def(weight, "state_dict", &PackedWeight::state_dict);
  weight.def_static("from_state_dict", &PackedWeight::from_state_dict, "state"_a, Unlocked(),
                    docstring(weight, "from_state_dict"));
  weight.def("__getstate__", &PackedWeight::state_dict, Unlocked());
  weight.def("__setstate__", [](PackedWeight* self, const std::map<std::string, Tensor>& state) {
    const GilRelease unlocked;
    new (self) PackedWeight(PackedWeight::from_state_dict(state));
  });
  weight.def("__repr__", [](const PackedWeight& w) {
    return nb::str("PackedWeight(shape={}, nbytes={}, device='{}')")
        .format(w.shape(), w.nbytes(), w.device());
  });
  def(
      m, "pack",
      [](const std::variant<Tensor, sparse::Sparse24>& given) {
        return std::visit([](const auto& w) { return nn::pack(w); }, given);
      },
      "weight"_a);
}

void bind_weighted_functions(nb::module_& m) {
  using Weight = std::variant<Tensor, PackedWeight>;
  const auto bias = "bias"_a = nb::none();
  const auto activation = "activation"_a = nb::none();
  def(
      m, "embedding",
      [](const Tensor& ids, const Weight& table, optional<DType> dtype) {
        return std::visit([&](const auto& w) { return nn::embedding(ids, w, {dtype}); }, table);
      },
      "ids"_a, "table"_a, "dtype"_a = nb::none());
  def(
      m, "linear",
      [](const Tensor& x, const std::variant<Tensor, PackedWeight, sparse::Sparse24>& weight,
         const optional<Tensor>& offset, optional<std::string_view> name,
         const optional<Tensor>& residual) {
        return std::visit([&](const auto& w) { return nn::linear(x, w, offset, {name, residual}); },
                          weight);
      },
      "x"_a, "weight"_a, bias, activation, "residual"_a = nb::none());
  def(
      m, "expert_linear",
      [](const Tensor& x, const Weight& weight, const Tensor& ids, const optional<Tensor>& offset,
         optional<std::string_view> name) {
        return std::visit(
            [&](const auto& w) { return nn::expert_linear(x, w, ids, offset, {name}); }, weight);
      },
      "x"_a, "weight"_a, "ids"_a, bias, activation);
}

}  // namespace

void bind_packed(nb::module_& parent) {
  nb::module_ m = parent.def_submodule("nn");
  bind_packed_weight(m);
  bind_weighted_functions(m);
}

}  // namespace plait::python
