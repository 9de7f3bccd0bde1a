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
  def(m, "cross_entropy", spread<2>(cross_entropy), "logits"_a, "targets"_a,
      "ignore_index"_a = CrossEntropyOptions().ignore_index, "reduction"_a = "mean");
  def(m, "rms_norm", spread<1>(rms_norm), x, weight, eps);
  def(m, "layer_norm", spread<1>(layer_norm), x, weight, bias, eps);
}

}  // namespace plait::python
