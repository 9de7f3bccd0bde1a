#include "plait/nn.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "options.hpp"
#include "plait/optim.hpp"
#include "plait/sampling.hpp"

namespace plait::python {

template <>
struct Keyword<nn::Padding> {
  using Type = const std::variant<std::string_view, Dims>&;
  static nn::Padding value(Type given) {
    return std::visit([](const auto& form) { return nn::Padding(form); }, given);
  }
};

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

void bind_sgd(nb::module_& m) {
  using optim::SGD;
  const optim::SGDOptions defaults;
  nb::class_<SGD, optim::Optimizer> sgd(m, "SGD", docstring(m, "SGD"));
  sgd.def(
      "__init__",
      [](SGD* self, const ParameterList& params, double lr, double momentum, double dampening,
         double weight_decay, bool nesterov, bool maximize) {
        new (self) SGD(to_tensors(params, "SGD"),
                       {lr, momentum, dampening, weight_decay, nesterov, maximize});
      },
      "params"_a, "lr"_a = defaults.lr, "momentum"_a = defaults.momentum,
      "dampening"_a = defaults.dampening, "weight_decay"_a = defaults.weight_decay,
      "nesterov"_a = defaults.nesterov, nb::kw_only(), "maximize"_a = defaults.maximize,
      docstring(sgd, "SGD"));
}

void bind_adamw(nb::module_& m) {
  using optim::AdamW;
  const optim::AdamWOptions defaults;
  nb::class_<AdamW, optim::Optimizer> adamw(m, "AdamW", docstring(m, "AdamW"));
  adamw.def(
      "__init__",
      [](AdamW* self, const ParameterList& params, double lr, std::pair<double, double> betas,
         double eps, double weight_decay) {
        new (self) AdamW(to_tensors(params, "AdamW"), {lr, betas, eps, weight_decay});
      },
      "params"_a, "lr"_a = defaults.lr, "betas"_a = defaults.betas, "eps"_a = defaults.eps,
      "weight_decay"_a = defaults.weight_decay, docstring(adamw, "AdamW"));
}

void bind_optimizers(nb::module_ m) {
  using optim::Optimizer;
  nb::class_<Optimizer> optimizer(m, "Optimizer", docstring(m, "Optimizer"));
  optimizer.def_prop_rw("lr", &Optimizer::lr, &Optimizer::set_lr);
  def(optimizer, "step", &Optimizer::step);
  def(optimizer, "zero_grad", &Optimizer::zero_grad);
  def(optimizer, "state_dict", &Optimizer::state_dict);
  def(optimizer, "load_state_dict", &Optimizer::load_state_dict, "state"_a);
  bind_sgd(m);
  bind_adamw(m);
  m.def(
      "clip_grad_norm",
      [](const ParameterList& params, double max_norm) {
        const std::vector<Tensor> tensors = to_tensors(params, "clip_grad_norm");
        const GilRelease unlocked;
        return optim::clip_grad_norm(tensors, max_norm);
      },
      "params"_a, "max_norm"_a, docstring(m, "clip_grad_norm"));
}

}  // namespace

void bind_nn(nb::module_& m) {
  bind_functions(m.def_submodule("nn"));
  bind_convolutions(m.def_submodule("nn"));
  bind_optimizers(m.def_submodule("optim"));
}

}  // namespace plait::python
