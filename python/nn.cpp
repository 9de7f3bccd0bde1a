#include "plait/nn.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "options.hpp"
#include "plait/optim.hpp"

namespace plait::python {

template <>
struct Keyword<nn::Padding> {
  using Type = const std::variant<std::string_view, Dims>&;
  static nn::Padding value(Type given) {
    return std::visit([](const auto& form) { return nn::Padding(form); }, given);
  }
};

namespace {

void bind_functions(nb::module_ m) {
  using namespace nn;
  const auto x = "x"_a;
  const auto bias = "bias"_a = nb::none();
  def(m, "relu", relu, x);
  def(m, "sigmoid", sigmoid, x);
  def(m, "silu", silu, x);
  def(m, "gelu", spread<1>(gelu), x, "approximate"_a = false);
  def(m, "embedding", embedding, "ids"_a, "table"_a);
  def(m, "linear", spread<2>(linear), x, "weight"_a, bias, "activation"_a = nb::none(),
      "residual"_a = nb::none());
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

/// Parameters may come from a generator or a dict's values, not only from a list.
using Parameters = nb::typed<nb::iterable, Tensor>;

std::vector<Tensor> listed(const Parameters& parameters) {
  std::vector<Tensor> tensors;
  for (const nb::handle item : parameters) {
    if (!nb::isinstance<Tensor>(item)) throw TypeError("optim: a parameter is not a Tensor");
    tensors.push_back(nb::cast<Tensor>(item));
  }
  return tensors;
}

void bind_optimizers(nb::module_ m) {
  using optim::AdamW;
  const optim::AdamWOptions defaults;
  nb::class_<AdamW> adamw(m, "AdamW", docstring(m, "AdamW"));
  adamw
      .def(
          "__init__",
          [](AdamW* self, const Parameters& params, double lr, std::pair<double, double> betas,
             double eps, double weight_decay) {
            new (self) AdamW(listed(params), {lr, betas, eps, weight_decay});
          },
          "params"_a, "lr"_a = defaults.lr, "betas"_a = defaults.betas, "eps"_a = defaults.eps,
          "weight_decay"_a = defaults.weight_decay, docstring(adamw, "AdamW"))
      .def_prop_rw("lr", &AdamW::lr, &AdamW::set_lr);
  def(adamw, "step", &AdamW::step);
  def(adamw, "zero_grad", &AdamW::zero_grad);
  def(adamw, "state_dict", &AdamW::state_dict);
  def(adamw, "load_state_dict", &AdamW::load_state_dict, "state"_a);
  m.def(
      "clip_grad_norm",
      [](const Parameters& params, double max_norm) {
        const std::vector<Tensor> tensors = listed(params);
        const nb::gil_scoped_release unlocked;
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
