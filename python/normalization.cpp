#include "plait/normalization.hpp"

#include "options.hpp"

namespace plait::python {

void bind_normalization(nb::module_& parent) {
  using namespace nn;
  nb::module_ m = parent.def_submodule("nn");
  const auto x = "x"_a;
  const auto bias = "bias"_a = nb::none();
  const auto weight = "weight"_a = nb::none();
  const auto eps = "eps"_a = NormOptions().eps;
  def(m, "softmax", spread<2>(softmax), x, "axis"_a = -1, bias);
  def(m, "log_softmax", spread<1>(log_softmax), x, "axis"_a = -1);
  def(m, "normalize", spread<3>(normalize), x, "p"_a = 2.0, "axis"_a.none() = 1,
      "eps"_a = NormalizeOptions().eps);
  def(m, "cosine_similarity", spread<2>(cosine_similarity), "x1"_a, "x2"_a, "axis"_a = 1,
      "eps"_a = CosineOptions().eps);
  def(m, "rms_norm", spread<1>(rms_norm), x, weight, eps);
  def(m, "layer_norm", spread<1>(layer_norm), x, weight, bias, eps);
  def(m, "softmax_with_sinks", softmax_with_sinks, "logits"_a, "sinks"_a, "mask"_a = nb::none());

  using Parameter = const optional<Tensor>&;
  def(
      m, "add_rms_norm",
      [](const Tensor& input, const Tensor& residual, Parameter scale, double epsilon) {
        return as_tuple<2>(add_rms_norm(input, residual, scale, {epsilon}));
      },
      x, "residual"_a, weight, eps);
  def(
      m, "add_layer_norm",
      [](const Tensor& input, const Tensor& residual, Parameter scale, Parameter shift,
         double epsilon) {
        return as_tuple<2>(add_layer_norm(input, residual, scale, shift, {epsilon}));
      },
      x, "residual"_a, weight, bias, eps);

  const auto momentum = "momentum"_a = BatchNormOptions().momentum;
  def(m, "group_norm", spread<1>(group_norm), x, "num_groups"_a, weight, bias, eps);
  def(m, "instance_norm", spread<3>(instance_norm), x, "running_mean"_a = nb::none(),
      "running_var"_a = nb::none(), weight, bias, "use_input_stats"_a = true, momentum, eps);
  def(m, "batch_norm", spread<3>(batch_norm), x, "running_mean"_a.none(), "running_var"_a.none(),
      weight, bias, "training"_a = false, momentum, eps);
}

}  // namespace plait::python
