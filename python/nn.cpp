#include "plait/nn.hpp"

#include "padding.hpp"
#include "plait/sampling.hpp"

namespace plait::python {

template <>
struct Keyword<nn::RowSetting> {
  using Type = const std::variant<Tensor, double>&;
  static nn::RowSetting value(Type given) {
    return std::visit([](const auto& form) { return nn::RowSetting(form); }, given);
  }
};

template <>
struct Keyword<optional<nn::RowSetting>> {
  using Type = const optional<std::variant<Tensor, double>>&;
  static optional<nn::RowSetting> value(Type given) {
    return given ? optional(Keyword<nn::RowSetting>::value(*given)) : std::nullopt;
  }
};

namespace {

void bind_functions(nb::module_ m) {
  using namespace nn;
  const auto x = "x"_a;
  def(m, "relu", relu, x);
  def(m, "sigmoid", sigmoid, x);
  def(m, "silu", silu, x);
  def(m, "log_sigmoid", log_sigmoid, x);
  def(m, "hardswish", hardswish, x);
  def(m, "mish", mish, x);
  def(m, "gelu", spread<1>(gelu), x, "approximate"_a = false);
  def(m, "elu", spread<1>(elu), x, "alpha"_a = EluOptions().alpha);
  def(m, "leaky_relu", spread<1>(leaky_relu), x,
      "negative_slope"_a = LeakyReluOptions().negative_slope);
  def(m, "softplus", spread<2>(softplus), x, "beta"_a = SoftplusOptions().beta,
      "threshold"_a = SoftplusOptions().threshold);
  def(m, "gated", spread<1>(gated), "gate"_a, "up"_a, "activation"_a = GatedOptions().activation);
  const auto alpha = "alpha"_a = ClampedSwigluOptions().alpha;
  const auto limit = "limit"_a = ClampedSwigluOptions().limit;
  def(m, "clamped_swiglu", spread<2>(clamped_swiglu), "gate"_a, "up"_a, alpha, limit);
  def(m, "clamped_swiglu_interleaved", spread<2>(clamped_swiglu_interleaved), x, alpha, limit);
  def(m, "dropout", spread<2>(dropout), x, "p"_a, "training"_a = true, "generator"_a = nb::none());
  def(m, "sample", spread<5>(sample), "logits"_a, "temperature"_a = 1.0, "top_k"_a = nb::none(),
      "top_p"_a = nb::none(), "min_p"_a = nb::none(), "generator"_a = nb::none());
  def(m, "rope", spread<4>(rope), x, "positions"_a, "base"_a = RopeOptions().base,
      "interleaved"_a = false, "frequencies"_a = nb::none(), "scale"_a = 1.0);
  def(m, "one_hot", spread<2>(one_hot), "ids"_a, "num_classes"_a = -1,
      "dtype"_a = nb::cast(shared(OneHotOptions().dtype), nb::rv_policy::reference));
}

void bind_convolutions(nb::module_ m) {
  using namespace nn;
  const auto def_convolution = [&](const char* name, auto function, const auto&... options) {
    def(m, name, function, "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1,
        "padding"_a = 0, options...);
  };
  for (const auto& [name, function] :
       {std::pair("conv1d", &conv1d), {"conv2d", &conv2d}, {"conv3d", &conv3d}}) {
    def_convolution(name, spread<4>(function), "dilation"_a = 1, "groups"_a = 1);
  }
  for (const auto& [name, function] : {std::pair("conv_transpose1d", &conv_transpose1d),
                                       {"conv_transpose2d", &conv_transpose2d}}) {
    def_convolution(name, spread<5>(function), "output_padding"_a = 0, "groups"_a = 1,
                    "dilation"_a = 1);
  }
}

}  // namespace

void bind_nn(nb::module_& m) {
  bind_functions(m.def_submodule("nn"));
  bind_convolutions(m.def_submodule("nn"));
}

}  // namespace plait::python
