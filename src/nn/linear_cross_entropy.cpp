// A head's product and its cross-entropy, a chunk of rows at a time.
//
// A sum's cotangent is one number, so its gradients can be found while each chunk's logits exist,
// and scaled later. Only a loss for each row has to compute the logits again.

#include "nn/checks.hpp"
#include "nn/class_losses.hpp"
#include "ops/products/fused_matmul.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"
#include "transforms/fused.hpp"

namespace plait::detail {
namespace {

constexpr const char* head_loss_name = "linear_cross_entropy";

/// The loss as a function of x [rows, in], the targets, the weight and the bias. For a weight that
/// is packed or a bias that is absent, the targets are given again.
struct HeadLoss {
  enum Place : std::uint8_t { x_place, targets_place, weight_place, bias_place };

  Tensor logits_of(const Tensor& rows, const Tensors& in) const {
    const auto bias = has_bias ? std::optional(in[bias_place]) : std::nullopt;
    return packed ? nn::linear(rows, *packed, bias) : nn::linear(rows, in[weight_place], bias);
  }

  Tensor losses_of(const Tensor& logits, const Tensor& targets) const {
    return nn::cross_entropy(logits, targets, {ignore_index, "none", label_smoothing});
  }

  Tensor finished(const Tensor& losses) const { return is_summed ? sum(losses) : losses; }

  Tensors composed(const Tensors& in) const {
    return {finished(losses_of(logits_of(in[x_place], in), in[targets_place]))};
  }

  /// The result, and then the gradient of each wanted input, given one cotangent for each row.
  Tensors sweep(Tensors in, const Tensor& cotangent, const Flags& wanted) const {
    for (Tensor& input : in) input = input.detach();
    const Tensor& x = in[x_place];
    // A wider weight is rounded once, and not for each chunk.
    if (!packed && is_narrower(x.dtype(), in[weight_place].dtype()))
      in[weight_place] = in[weight_place].astype(x.dtype());
    Tensors losses;
    Tensors by_rows;
    Tensor by_weight;
    Tensor by_bias;
    for (std::int64_t start = 0; start < x.shape(0); start += chunk_size) {
      const Slice chunk = slice(start, start + chunk_size);
      const Tensor targets = in[targets_place][chunk];
      if (!wanted[x_place] && !wanted[weight_place] && !wanted[bias_place]) {
        losses.push_back(losses_of(logits_of(x[chunk], in), targets));
        continue;
      }
      auto [logits, to_rows] = plait::vjp(
          [&](const Tensors& rows) { return Tensors{logits_of(rows[0], in)}; }, {x[chunk]});
      const auto [loss, to_logits] = plait::vjp(
          [&](const Tensors& given) { return Tensors{losses_of(given[0], targets)}; }, logits);
      const Tensor by_logits = to_logits({cotangent[chunk]})[0];
      losses.push_back(loss[0]);
      if (wanted[x_place]) by_rows.push_back(to_rows({by_logits})[0]);
      if (wanted[weight_place]) by_weight = plus_product(by_weight, by_logits.T(), x[chunk]);
      if (wanted[bias_place])
        by_bias = add_defined(by_bias, by_logits.sum({.axis = 0, .dtype = cotangent.dtype()}));
    }
    Tensors results{finished(concat(losses))};
    if (wanted[x_place]) results.push_back(concat(by_rows));
    if (wanted[weight_place]) results.push_back(by_weight);
    if (wanted[bias_place]) results.push_back(by_bias);
    return results;
  }

  /// total + a · b in one kernel, unrounded. The total may be undefined.
  static Tensor plus_product(const Tensor& total, const Tensor& a, const Tensor& b) {
    static const Formula added(head_loss_name, Op::add);
    const CastOptions in_place{.copy = false};
    const DType dtype = gradient_product_type(a.dtype());
    const ProductCall product(a.astype(dtype, in_place), b.astype(dtype, in_place), head_loss_name);
    return total.defined() ? product.finish(added.bind(product.sums(), total)) : product.stored();
  }

  Tensors forward(const Tensors& in) const {
    const Tensor& x = in[x_place];
    return sweep(in, ones({x.shape(0)}, {compute_type(x.dtype()), x.device()}), found_early);
  }

  Tensors backward(const Tensors& in, const Tensors& out, const Tensor& cotangent,
                   const Flags& wanted) const {
    static const Formula scaled(head_loss_name, [](Value gradient, Value factor, Value to) {
      return cast(widen(gradient) * factor, to.dtype());
    });
    const Tensors found = is_summed ? out : sweep(in, cotangent, wanted);
    const Argument factor = is_summed ? Argument(cotangent) : Argument(1);
    Tensors gradients(in.size());
    for (std::size_t i = 0, next = 1; i < in.size(); ++i) {
      if (!(is_summed ? found_early : wanted)[i]) continue;
      if (wanted[i]) gradients[i] = scaled(found[next], factor, in[i].dtype());
      ++next;
    }
    return gradients;
  }

  std::optional<nn::PackedWeight> packed;
  bool has_bias;
  std::int64_t ignore_index;
  double label_smoothing;
  bool is_summed;
  std::int64_t chunk_size;
  /// The inputs whose gradients `forward` finds.
  Flags found_early{};
};

/// Each chunk reads the weight and adds to its gradient, so smaller ones would cost time and save
/// little memory.
std::int64_t usual_chunk_size(std::int64_t rows, const Shape& weight) {
  const std::int64_t most = (std::int64_t{1} << 27) / std::max<std::int64_t>(weight[0], 1);
  return round_up(std::max({std::min(ceil_div(rows, 8), most), weight[1], std::int64_t{1}}), 128);
}

Tensor head_loss(const Tensor& x, const std::optional<Tensor>& dense,
                 const std::optional<nn::PackedWeight>& packed, const Shape& weight,
                 const Tensor& targets, const nn::LinearCrossEntropyOptions& options) {
  const Shape shape = linear_shape(x, weight, options.bias, head_loss_name);
  const Reduction reduction = reduction_named(options.reduction, head_loss_name);
  check_label_smoothing(options.label_smoothing, head_loss_name);
  const ClassTargets checked(shape, targets, options.ignore_index, head_loss_name);
  const std::int64_t rows = targets.size();
  const std::int64_t chunk_size = options.chunk_size.value_or(usual_chunk_size(rows, weight));
  if (chunk_size < 1)
    fail<ValueError>(head_loss_name, "chunk_size is ", chunk_size, " but must be at least 1");

  HeadLoss head{packed,
                options.bias.has_value(),
                options.ignore_index,
                options.label_smoothing,
                reduction != Reduction::none,
                std::min(chunk_size, rows)};
  const Tensor flat = targets.flatten();
  const Tensors inputs{x.reshape({rows, weight[1]}), flat, dense.value_or(flat),
                       options.bias.value_or(flat)};
  for (const Tensor& input : inputs)
    head.found_early.push_back(head.is_summed && is_tracked({&input}));
  const Fused operation{
      head_loss_name,
      std::bind_front(&HeadLoss::composed, head),
      std::bind_front(&HeadLoss::forward, head),
      [head](const Tensors& in, const Tensors& out, const Tensors& cotangents,
             const Flags& wanted) { return head.backward(in, out, cotangents[0], wanted); },
      1,
      Fused::Saved::extras};
  const Tensor loss = (rows > 0 ? operation(inputs) : head.composed(inputs))[0];
  return head.is_summed ? checked.reduced(loss, reduction) : loss.reshape(targets.shape());
}

}  // namespace
}  // namespace plait::detail

namespace plait::nn {

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                            const LinearCrossEntropyOptions& options) {
  if (detail::is_block_type(weight.dtype()))
    return linear_cross_entropy(x, pack(weight), targets, options);
  return detail::head_loss(x, weight, {}, weight.shape(), targets, options);
}

Tensor linear_cross_entropy(const Tensor& x, const PackedWeight& weight, const Tensor& targets,
                            const LinearCrossEntropyOptions& options) {
  return detail::head_loss(x, {}, weight, weight.shape(), targets, options);
}

}  // namespace plait::nn
