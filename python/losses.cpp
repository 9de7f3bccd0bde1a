#include "plait/losses.hpp"

#include "options.hpp"

namespace plait::python {

void bind_losses(nb::module_& parent) {
  using namespace nn;
  nb::module_ m = parent.def_submodule("nn");
  const auto x = "x"_a;
  const auto target = "target"_a;
  const auto reduction = "reduction"_a = "mean";
  const auto weight = "weight"_a = nb::none();
  const auto ignore_index = "ignore_index"_a = CrossEntropyOptions().ignore_index;
  const auto label_smoothing = "label_smoothing"_a = 0.0;
  def(m, "mse_loss", spread<1>(mse_loss), x, target, reduction);
  def(m, "l1_loss", spread<1>(l1_loss), x, target, reduction);
  def(m, "huber_loss", spread<2>(huber_loss), x, target, reduction, "delta"_a = 1.0);
  def(m, "binary_cross_entropy_with_logits", spread<3>(binary_cross_entropy_with_logits),
      "logits"_a, target, weight, reduction, "pos_weight"_a = nb::none());
  def(m, "kl_div", spread<2>(kl_div), x, target, reduction, "log_target"_a = false);
  def(m, "nll_loss", spread<3>(nll_loss), x, "targets"_a, ignore_index, reduction, weight);
  def(m, "cross_entropy", spread<4>(cross_entropy), "logits"_a, "targets"_a, ignore_index,
      reduction, label_smoothing, weight);
  def(m, "linear_cross_entropy",
      spread<5>(+[](const Tensor& input, const std::variant<Tensor, PackedWeight>& head,
                    const Tensor& targets, const LinearCrossEntropyOptions& options) {
        return std::visit(
            [&](const auto& w) { return linear_cross_entropy(input, w, targets, options); }, head);
      }),
      x, "weight"_a, "targets"_a, "bias"_a = nb::none(), ignore_index, reduction, label_smoothing,
      "chunk_size"_a = nb::none());
}

}  // namespace plait::python
