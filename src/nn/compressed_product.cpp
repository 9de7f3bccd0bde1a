#include "nn/compressed_product.hpp"

#include "dispatch/recompute_log.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/gradient_type.hpp"
#include "ops/products/fused_matmul.hpp"
#include "ops/products/matmul.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "primitives/experts.hpp"

namespace plait::detail {
namespace {

/// A slab that is only packed has this many times the elements of one that is decoded.
constexpr std::int64_t packed_slab_factor = 8;

/// Which of the weight's axes a product sums over. Each is the other's derivative.
enum class Summed : std::uint8_t { in, out };

/// x times each row's transposed matrix, as `dtype`. `packed` describes a weight that is words.
Tensor expert_sums(const Tensor& x, const Tensor& weight, const PackedShape& packed,
                   const Tensor& ids, DType dtype, const char* function) {
  const bool is_dense = packed.format == nullptr;
  ExpertMatmul product(Map(function, cast_program(float32, dtype),
                           {is_dense ? weight.shape(0) : packed.experts, ids.size(),
                            is_dense ? weight.shape(1) : packed.out}));
  product.packed = packed;
  return dispatch(product, no_rules, {&x, &weight, &ids});
}

/// One product, without its derivatives.
class CompressedProduct {
 public:
  CompressedProduct(const CompressedWeight& weight, const std::optional<Tensor>& ids, DType dtype)
      : weight_(weight), ids_(ids), dtype_(dtype) {}

  Tensor run(const Tensor& x, Summed summed) {
    const PackedShape& shape = weight_.compression.shape;
    const std::int64_t length = summed == Summed::in ? shape.out : shape.in;
    if (x.size() == 0)
      return zeros(joined(sublist(x.shape(), 0, -1), {length}), {dtype_, x.device()});
    if (summed == Summed::in && weight_.compression.is_packed) return times_words(x, weight_);

    // Marked as repeated work, a slab is not kept by `compile` for another product that needs it.
    RecomputeLog unused;
    const RecomputeLog::Scope repeated(unused, RecomputeLog::Mode::repeat);
    std::optional<Tensor> chosen;
    if (ids_ && ids_->size() < shape.experts) {
      chosen = ids_->flatten();
      ids_ = arange(ids_->size(), {int64, x.device()}).reshape(ids_->shape());
    }
    // Slabs grow with the activations, which are read or added to again for each.
    const std::int64_t elements = x.size() / x.shape(-1) * (shape.in + shape.out) / 2;
    return summed == Summed::in ? joined_over_slabs(x, elements, chosen)
                                : summed_over_slabs(x, elements, chosen);
  }

 private:
  Tensor joined_over_slabs(const Tensor& x, std::int64_t elements,
                           const std::optional<Tensor>& chosen) const {
    const bool packs = weight_.can_pack();
    Tensors pieces;
    for (const Slab& slab : weight_.slabs(elements, chosen, packs ? packed_slab_factor : 1)) {
      pieces.push_back(packs ? times_words(x, weight_.packed(slab))
                             : times_dense(x, weight_.decode(slab, x.dtype()), dtype_));
    }
    return pieces.size() == 1 ? pieces[0] : concat(pieces, {.axis = -1});
  }

  Tensor summed_over_slabs(const Tensor& x, std::int64_t elements,
                           const std::optional<Tensor>& chosen) const {
    const std::vector<Slab> slabs = weight_.slabs(elements, chosen);
    Tensor total;
    for (const Slab& slab : slabs) {
      const Tensor term =
          times_dense(narrow(x, -1, slab.first, slab.count), weight_.decode(slab, x.dtype()).mT(),
                      slabs.size() == 1 ? dtype_ : float32);
      total = add_defined(total, term);
    }
    return total.astype(dtype_, {.copy = false});
  }

  Tensor times_words(const Tensor& x, const CompressedWeight& packed) const {
    const PackedShape& shape = packed.compression.shape;
    if (ids_) return expert_sums(x, packed.data, shape, *ids_, dtype_, packed.function);
    return ProductCall(x, packed.data, shape, packed.function).stored(dtype_);
  }

  /// x times the transposes of `matrices`.
  Tensor times_dense(const Tensor& x, const Tensor& matrices, DType dtype) const {
    if (ids_) return expert_sums(x, matrices, {}, *ids_, dtype, weight_.function);
    const Rounding rounding = dtype == x.dtype() ? Rounding::to_operands : Rounding::none;
    return multiply_matrices(x, squeeze(matrices, 0).T(), rounding, weight_.function);
  }

  const CompressedWeight& weight_;
  std::optional<Tensor> ids_;
  DType dtype_;
};

/// Its inputs are x, the weight's data and, if there are any, the ids.
struct CompressedStep final : RecordedStep<CompressedStep> {
  CompressedStep(const CompressedWeight& weight, Summed axis)
      : RecordedStep(weight.function), compression(weight.compression), summed(axis) {}

  Compression compression;
  Summed summed;
};

Tensor multiply_and_record(const Tensor& x, const CompressedWeight& weight,
                           const std::optional<Tensor>& ids, Summed summed, DType dtype);

const struct CompressedRules final : Rules {
  void save(Node& node) const override {
    for (std::size_t i = 1; i < node.edges().size(); ++i) node.save_input(i);
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const Summed summed = node.primitive<CompressedStep>().summed;
    Tensors gradients(wanted.size());
    gradients[0] = again(node, cotangents[0], summed == Summed::in ? Summed::out : Summed::in,
                         gradient_spec(node, 0).dtype);
    return gradients;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return {again(node, tangents[0], node.primitive<CompressedStep>().summed,
                  node.output_spec(0).dtype)};
  }

  /// The product of x and the node's weight.
  static Tensor again(const Node& node, const Tensor& x, Summed summed, DType dtype) {
    const auto& step = node.primitive<CompressedStep>();
    const std::optional ids = node.edges().size() > 2 ? std::optional(node.input(2)) : std::nullopt;
    return multiply_and_record(x.astype(node.input_spec(0).dtype, {.copy = false}),
                               {step.compression, node.input(1), step.function()}, ids, summed,
                               dtype);
  }
} compressed_rules;

Tensor multiply_and_record(const Tensor& x, const CompressedWeight& weight,
                           const std::optional<Tensor>& ids, Summed summed, DType dtype) {
  require_one_device(x, weight.data, weight.function);
  Inputs inputs{&x, &weight.data};
  if (ids) inputs.push_back(&*ids);
  Tensor result = [&] {
    const auto scope = no_grad();
    return CompressedProduct(weight, ids, dtype).run(x, summed);
  }();
  if (is_tracked(inputs))
    record(CompressedStep(weight, summed), compressed_rules, inputs, {&result, 1});
  return result;
}

}  // namespace

Tensor as_compressed_factor(const Tensor& x, const CompressedWeight& weight,
                            const std::optional<Tensor>& ids) {
  const int width = x.dtype().itemsize();
  Tensor factor = width == 1 ? x.astype(bfloat16) : width == 8 ? x.astype(float32) : x;
  if (!weight.columns) return factor;
  const char* function = weight.function;
  const Tensor& columns = *weight.columns;
  if (columns.shape(1) > x.shape(-1)) {
    const Shape one_column = joined(sublist(x.shape(), 0, -1), {1});
    factor =
        concat({factor, broadcast_zeros(one_column, factor.dtype(), x.device())}, {.axis = -1});
  }
  if (columns.shape(0) == 1)
    return gather(factor, select_on_axis(factor, squeeze(columns, 0), x.ndim() - 1, function));
  const Tensor chosen = gather(columns, select_on_axis(columns, ids.value(), 0, function));
  factor = broadcast_to(factor, joined(ids.value().shape(), {factor.shape(-1)}));
  return gather(factor, select_along_axis(factor, chosen, -1, function));
}

Tensor multiply_compressed(const Tensor& x, const CompressedWeight& weight,
                           const std::optional<Tensor>& ids, DType dtype) {
  return multiply_and_record(x, weight, ids, Summed::in, dtype);
}

}  // namespace plait::detail
