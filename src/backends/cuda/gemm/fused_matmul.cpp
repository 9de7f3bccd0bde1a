// Chooses who multiplies, and turns any batch into stacks of matrices.

#include "primitives/fused_matmul.hpp"

#include "backends/cuda/gemm/product.hpp"

namespace plait::detail::cuda {
namespace {

/// Kernels count lines and terms in 32 bits.
constexpr std::int64_t longest_axis = 1 << 30;

/// Whether cuBLASLt and a pass over its sums are faster than tiles of Plait's own.
bool suits_library(const CudaBackend& backend, const Product& product) {
  if (product.metadata != nullptr || product.a.dtype.itemsize() == 1) return false;
  if (product.a.dtype.itemsize() > 2) return true;
  if (!backend.is_hopper()) return product.terms() > 2048;
  // It divides long sums among multiprocessors that would idle.
  const std::int64_t tiles =
      product.batches() * ceil_div(product.rows(), 64) * ceil_div(product.columns(), 64);
  return product.terms() > 4096 && 2 * tiles < backend.multiprocessors();
}

/// The operands of a product, with their leading axes as loops around a batch of rows.
class Stacks {
  using Operand = FusedMatmul::Operand;

 public:
  Stacks(const FusedMatmul& fused, Arrays inputs, Arrays outputs)
      : fused_(fused),
        outer_(sublist(fused.epilogue.shape, 0, -2), inputs.size() + outputs.size()) {
    const Shape& shape = fused.epilogue.shape;
    for (std::size_t i = 0; i < outer_.operands(); ++i) {
      const Array& x = i < inputs.size() ? *inputs[i] : *outputs[i - inputs.size()];
      const Shape matrix = sublist(i < fused.operands().size() ? x.shape : shape, -2);
      const Layout whole = x.broadcast(joined(sublist(shape, 0, -2), matrix));
      outer_.follow(i, {sublist(whole.shape, 0, -2), sublist(whole.strides, 0, -2)});
      matrices_.push_back(x.with_layout({matrix, sublist(whole.strides, -2), whole.offset}));
    }
    outer_.merge_axes();
    join_rows();
    metadata_ = fused.operands().find(Operand::metadata, inputs);
  }

  const Loop& outer() const { return outer_; }

  /// The `count` products from these offsets on.
  Product stack(const Loop::Offsets& offsets, std::int64_t count) const {
    const auto operand = [&](std::size_t i) {
      const Array& x = matrices_[i];
      return x.with_layout({joined({count}, x.shape), joined({outer_.inner_stride(i)}, x.strides),
                            x.offset + offsets[i]});
    };
    Product product{{&fused_.epilogue}, operand(0), operand(1)};
    for (std::size_t i = fused_.operands().size(); i < matrices_.size(); ++i)
      product.epilogue.operands.push_back(operand(i));
    product.metadata = metadata_;
    for (const Operand scales : {Operand::a_scales, Operand::b_scales}) {
      if (fused_.operands().has(scales))
        product.scales.push_back(operand(fused_.operands().index(scales)));
    }
    const bool is_fp8 = product.a.dtype.itemsize() == 1 && product.a.dtype.is_floating();
    product.promotes = !product.scales.empty() || (is_fp8 && !fused_.accumulates_fast);
    return product;
  }

 private:
  /// b, and what belongs to it, has no rows of the product.
  bool has_rows(std::size_t i) const {
    const auto operands = fused_.operands();
    return i == operands.index(Operand::a) || i >= operands.size() ||
           (operands.has(Operand::a_scales) && i == operands.index(Operand::a_scales));
  }

  /// The innermost batch axis joins the rows if b stands still along it and all strides allow.
  void join_rows() {
    const std::int64_t rows = matrices_[0].shape[0];
    for (std::size_t i = 0; i < matrices_.size(); ++i) {
      const std::int64_t step = outer_.inner_stride(i);
      if (has_rows(i) ? rows > 1 && step != rows * matrices_[i].strides[0] : step != 0) return;
    }
    for (std::size_t i = 0; i < matrices_.size(); ++i) {
      if (!has_rows(i)) continue;
      if (rows == 1) matrices_[i].strides[0] = outer_.inner_stride(i);
      matrices_[i].shape[0] *= outer_.inner_size();
    }
    outer_.resize(outer_.rank() - 1, 1);
    outer_.merge_axes();
  }

  const FusedMatmul& fused_;
  Loop outer_;
  std::vector<Array> matrices_;
  const Array* metadata_;
};

}  // namespace

void CudaBackend::fused_matmul(const FusedMatmul& fused, Arrays inputs, Arrays outputs) {
  const Stacks stacks(fused, inputs, outputs);
  const Loop& outer = stacks.outer();
  const Loop::Offsets origin(outer.operands(), 0);
  const Product first = stacks.stack(origin, outer.inner_size());
  if (std::max({first.batches(), first.rows(), first.columns(), first.terms()}) > longest_axis) {
    fail<ValueError>(fused.function(), "cannot multiply ", inputs[0]->shape, " by ",
                     inputs[1]->shape, " on a GPU: a size is over 2^30");
  }
  const bool by_rows = suits_rows(first, first.rows());
  if (!by_rows && suits_library(*this, first)) return Backend::fused_matmul(fused, inputs, outputs);
  outer.for_each_run(0, outer.count(), origin,
                     [&](const Loop::Offsets& offsets, std::int64_t count) {
                       const Product product = stacks.stack(offsets, count);
                       by_rows ? multiply_rows(*this, product) : multiply_tiles(*this, product);
                     });
}

}  // namespace plait::detail::cuda
