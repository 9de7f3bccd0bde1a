// Python's layers keep their members as attributes, where `compile`, trees and pickles see them. So
// a layer of C++ is made only to give those, or is filled from them for one call.

#include "plait/layers.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "padding.hpp"
#include "plait/init.hpp"

namespace plait::python {
namespace {

using nn::Member;
using nn::Role;
using Held = std::variant<Tensor, nn::PackedWeight>;
using LayerMembers = nb::typed<nb::list, nb::typed<nb::tuple, nb::str, nb::str, nb::any>>;

/// In the order of `Role`, and then a weight that can be packed.
constexpr std::array<std::string_view, 7> role_names{
    "parameter", "buffer", "statistic", "transient", "setting", "layer", "weight"};

LayerMembers members_of(nn::Module& layer);

struct ToAttribute {
  nb::object operator()(double number) const { return nb::cast(number); }
  nb::object operator()(nn::Module* layer) const { return members_of(*layer); }
  nb::object operator()(Member::Weight weight) const { return nb::cast(*weight.dense); }
  nb::object operator()(nn::Padding* padding) const {
    return padding->counts ? nb::cast(*padding->counts) : nb::str("same");
  }
  template <class T>
  nb::object operator()(T* place) const {
    return nb::cast(*place, nb::rv_policy::copy);
  }
};

/// The name, role and value of each.
LayerMembers members_of(nn::Module& layer) {
  nb::list members;
  layer.visit(nn::Visitor([&](const Member& member) {
    const bool is_weight = std::holds_alternative<Member::Weight>(member.place);
    members.append(nb::make_tuple(
        member.name, is_weight ? role_names.back() : role_names[static_cast<int>(member.role)],
        std::visit(ToAttribute(), member.place)));
  }));
  return nb::borrow<LayerMembers>(members);
}

template <class Layer, class... Arguments>
LayerMembers new_layer(Arguments... arguments) {
  Layer layer = [&] {
    const GilRelease unlocked;
    return Layer(arguments...);
  }();
  return members_of(layer);
}

/// Says whether the attribute suits the member.
struct FromAttribute {
  bool operator()(double /*number*/) const { return true; }
  // Python calls a layer within another itself, so that any may take its place.
  bool operator()(nn::Module* /*layer*/) const { return true; }
  bool operator()(Member::Weight weight) const {
    return (*this)(weight.dense) || (!value.is_none() && (*this)(weight.packed));
  }
  bool operator()(nn::Padding* padding) const {
    std::variant<std::string_view, Dims> given;
    if (!(*this)(&given)) return false;
    *padding = Keyword<nn::Padding>::value(given);
    return true;
  }
  template <class T>
  bool operator()(T* place) const {
    // An array would pass for a tensor, but nothing would train or save it.
    return (nb::isinstance<Tensor>(value) || !array_as_tensor(value).is_valid()) &&
           nb::try_cast(value, *place);
  }

  nb::handle value;
};

template <class Layer>
Layer layer_from(nb::handle owner) {
  Layer layer;
  layer.visit_all(nn::Visitor([&](const Member& member) {
    const nb::object value = nb::getattr(owner, nb::str(member.name.data(), member.name.size()));
    if (std::visit(FromAttribute{value}, member.place)) return;
    throw TypeError(
        nb::str("{}: {} cannot be a {}")
            .format(owner.type().attr("__name__"), member.name, value.type().attr("__name__"))
            .c_str());
  }));
  return layer;
}

/// Defines the function `name` that gives a new layer's members.
template <class Make>
void def_maker(nb::module_& m, const std::string& name, Make make) {
  m.def(("new_" + name).c_str(), make);
}

template <class Layer, class Make>
void def_unary_layer(nb::module_& m, const char* name, Make make) {
  def_maker(m, name, make);
  m.def(name, [](nb::handle owner, const Tensor& x) {
    const auto layer = layer_from<Layer>(owner);
    const GilRelease unlocked;
    return layer(x);
  });
}

template <class Layer, class Options>
void def_convolution_layer(nb::module_& m, const char* name) {
  def_unary_layer<Layer>(m, name, spread<8>(new_layer<Layer, int64_t, int64_t, Dims, Options>));
}

void bind_weighted_layers(nb::module_& m) {
  using namespace nn;
  const auto owner = "owner"_a;
  def_maker(m, "linear", spread<3>(new_layer<Linear, int64_t, int64_t, LinearLayerOptions>));
  m.def(
      "linear",
      [](nb::handle self, const Tensor& x, optional<std::string_view> activation,
         const optional<Tensor>& residual) {
        const auto layer = layer_from<Linear>(self);
        const GilRelease unlocked;
        return layer(x, {activation, residual});
      },
      owner, "x"_a, "activation"_a.none(), "residual"_a.none());
  def_maker(m, "embedding",
            spread<3>(new_layer<Embedding, int64_t, int64_t, EmbeddingLayerOptions>));
  m.def(
      "embedding",
      [](nb::handle self, const Tensor& ids, optional<DType> dtype) {
        const auto layer = layer_from<Embedding>(self);
        const GilRelease unlocked;
        return layer(ids, {dtype});
      },
      owner, "ids"_a, "dtype"_a.none());
  def_convolution_layer<Conv1d, ConvLayerOptions>(m, "conv1d");
  def_convolution_layer<Conv2d, ConvLayerOptions>(m, "conv2d");
  def_convolution_layer<Conv3d, ConvLayerOptions>(m, "conv3d");
  def_convolution_layer<ConvTranspose1d, ConvTransposeLayerOptions>(m, "conv_transpose1d");
  def_convolution_layer<ConvTranspose2d, ConvTransposeLayerOptions>(m, "conv_transpose2d");
  def_unary_layer<LayerNorm>(m, "layer_norm",
                             spread<5>(new_layer<LayerNorm, Dims, LayerNormOptions>));
  def_unary_layer<RMSNorm>(m, "rms_norm", spread<4>(new_layer<RMSNorm, Dims, RMSNormOptions>));
  def_unary_layer<GroupNorm>(m, "group_norm",
                             spread<4>(new_layer<GroupNorm, int64_t, int64_t, GroupNormOptions>));
  def_unary_layer<BatchNorm>(m, "batch_norm",
                             spread<6>(new_layer<BatchNorm, int64_t, BatchNormLayerOptions>));
  def_unary_layer<Dropout>(m, "dropout", new_layer<Dropout, double>);
}

void bind_sequence_layers(nb::module_& m) {
  using namespace nn;
  const auto owner = "owner"_a;
  def_maker(m, "multihead_attention",
            spread<9>(new_layer<MultiheadAttention, int64_t, int64_t, MultiheadAttentionOptions>));
  m.def("attend", spread<5>(+[](nb::handle self, const Tensor& query, const Tensor& key,
                                const Tensor& value, const AttendOptions& options) {
          const auto layer = layer_from<MultiheadAttention>(self);
          const GilRelease unlocked;
          return as_tuple<2>(layer.attend(query, key, value, options));
        }));
  def_maker(m, "lstm", spread<8>(new_layer<LSTM, int64_t, int64_t, RecurrentOptions>));
  m.def(
      "lstm",
      [](nb::handle self, const Tensor& x, const optional<Tensor>& h, const optional<Tensor>& c) {
        const auto layer = layer_from<LSTM>(self);
        const GilRelease unlocked;
        return as_tuple<3>(layer(x, h, c));
      },
      owner, "x"_a, "h"_a.none(), "c"_a.none());
  def_maker(m, "gru", spread<8>(new_layer<GRU, int64_t, int64_t, RecurrentOptions>));
  m.def(
      "gru",
      [](nb::handle self, const Tensor& x, const optional<Tensor>& h) {
        const auto layer = layer_from<GRU>(self);
        const GilRelease unlocked;
        return as_tuple<2>(layer(x, h));
      },
      owner, "x"_a, "h"_a.none());
}

/// Handles to one tensor share the object that holds its shape.
const void* identity_of(const Tensor& x) { return &x.shape(); }

/// All the tensors of a Python layer and of those within it, as one layer.
class FlatLayer : public nn::Module {
 public:
  using Members = std::vector<std::tuple<std::string, std::string_view, Held>>;

  explicit FlatLayer(const Members& members) {
    for (const auto& [name, role, held] : members) {
      Entry& entry = entries_.emplace_back(name);
      const auto number = std::ranges::find(role_names, role) - role_names.begin();
      const auto* packed = std::get_if<nn::PackedWeight>(&held);
      entry.is_weight = packed != nullptr || role == role_names.back();
      entry.role = entry.is_weight ? Role::parameter : static_cast<Role>(number);
      if (packed != nullptr) entry.packed = *packed;
      if (packed == nullptr) entry.dense = entry.given = std::get<Tensor>(held);
    }
  }

  void visit(const nn::Visitor& v) override {
    for (Entry& x : entries_)
      x.is_weight ? v(x.name, x.dense, x.packed) : v(x.name, x.dense, x.role);
  }

  /// The members that have another tensor now, or a packed weight.
  std::map<std::string, Held> changes() const {
    std::map<std::string, Held> found;
    for (const Entry& x : entries_) {
      if (x.packed) found.emplace(x.name, *x.packed);
      if (!x.packed && identity_of(x.dense) != identity_of(x.given)) found.emplace(x.name, x.dense);
    }
    return found;
  }

  /// For each parameter, the names of the members that share it.
  std::vector<std::vector<std::string>> parameter_names() const {
    std::vector<std::vector<std::string>> names;
    std::map<const void*, std::size_t> positions;
    for (const auto& [name, parameter] : named_parameters()) {
      positions.emplace(identity_of(parameter), names.size());
      names.push_back({name});
    }
    for (const Entry& x : entries_) {
      const auto found = x.packed ? positions.end() : positions.find(identity_of(x.dense));
      if (found != positions.end() && names[found->second][0] != x.name)
        names[found->second].push_back(x.name);
    }
    return names;
  }

 private:
  struct Entry {
    std::string name;
    Role role = Role::parameter;
    bool is_weight = false;
    Tensor given{};
    Tensor dense{};
    optional<nn::PackedWeight> packed{};
  };

  std::vector<Entry> entries_;
};

void bind_flat_layer(nb::module_& m) {
  nb::class_<FlatLayer>(m, "FlatLayer")
      .def(nb::init<const FlatLayer::Members&>())
      .def("changes", &FlatLayer::changes)
      .def("parameter_names", &FlatLayer::parameter_names)
      .def(
          "state_dict", [](const FlatLayer& self) { return self.state_dict(); }, Unlocked())
      .def(
          "load_state_dict",
          [](FlatLayer& self, const std::map<std::string, Tensor>& state, bool strict) {
            return as_tuple<2>(self.load_state_dict(state, {strict}));
          },
          Unlocked())
      .def(
          "to_device",
          [](FlatLayer& self, const DeviceArgument::value_type& device) {
            self.to_device(resolve_or_cpu(device));
          },
          Unlocked())
      .def(
          "astype", [](FlatLayer& self, DType dtype) { self.astype(dtype); }, Unlocked())
      .def(
          "pack", [](FlatLayer& self, optional<DType> dtype) { self.pack(dtype); },
          "dtype"_a.none(), Unlocked());
}

void bind_init(nb::module_ m) {
  using namespace nn;
  const auto x = "x"_a;
  const auto generator = "generator"_a = nb::none();
  const auto gain = "gain"_a = 1.0;
  def(m, "constant", init::constant, x, "value"_a);
  def(m, "zeros", init::zeros, x);
  def(m, "ones", init::ones, x);
  def(m, "uniform", spread<3>(init::uniform), x, "a"_a = 0.0, "b"_a = 1.0, generator);
  def(m, "normal", spread<3>(init::normal), x, "mean"_a = 0.0, "std"_a = 1.0, generator);
  def(m, "trunc_normal", spread<5>(init::trunc_normal), x, "mean"_a = 0.0, "std"_a = 1.0,
      "a"_a = -2.0, "b"_a = 2.0, generator);
  def(m, "calculate_gain", init::calculate_gain, "nonlinearity"_a, "param"_a = 0.01);
  def(m, "xavier_uniform", spread<2>(init::xavier_uniform), x, gain, generator);
  def(m, "xavier_normal", spread<2>(init::xavier_normal), x, gain, generator);
  def(m, "orthogonal", spread<2>(init::orthogonal), x, gain, generator);
  for (const auto& [name, fill] : {std::pair("kaiming_uniform", &init::kaiming_uniform),
                                   {"kaiming_normal", &init::kaiming_normal}}) {
    def(m, name, spread<4>(fill), x, "a"_a = 0.0, "mode"_a = "fan_in",
        "nonlinearity"_a = "leaky_relu", generator);
  }
}

}  // namespace

void bind_layers(nb::module_& parent) {
  nb::module_ m = parent.def_submodule("_layers");
  bind_weighted_layers(m);
  bind_sequence_layers(m);
  bind_flat_layer(m);
  bind_init(parent.def_submodule("_init"));
}

}  // namespace plait::python
