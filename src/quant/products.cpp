// Products of eight-bit matrices. Scales that are constant along a sum go in the epilogue.

#include "nn/checks.hpp"
#include "ops/products/fused_matmul.hpp"
#include "plait/manipulation.hpp"
#include "plait/quant.hpp"

namespace plait::quant {

using detail::fail;
using detail::FusedMatmul;
using detail::ProductCall;

namespace {

/// One of the two matrices, with its scale.
class Factor {
 public:
  static Factor left(const Tensor& a, const Scale& scale) {
    return {a, scale, "scale_a", -1, {1, FusedMatmul::scale_block}};
  }
  static Factor right(const Tensor& b, const Scale& scale) {
    return {b, scale, "scale_b", -2, {FusedMatmul::scale_block, FusedMatmul::scale_block}};
  }

  /// Finds out which kind of scale it has. Throws if it is none.
  void check(bool allows_blocks, const char* function) {
    std::optional<Tensor>& scales = scale_.tensor;
    if (!scales) return;
    detail::require_floating(*scales, name_, function);
    Shape lines = matrices_.shape();
    lines[lines.size() + inner_axis_] = 1;
    if (inner_axis_ == -1 && scales->shape() == Shape{matrices_.shape(-2)}) {
      scales = expand_dims(*scales, 1);
    }
    if (detail::broadcasts_to(scales->shape(), lines)) return;
    has_blocks_ = allows_blocks && detail::broadcasts_to(scales->shape(), block_counts());
    if (has_blocks_) return;
    fail<ValueError>(
        function, name_, " is ", scales->shape(), " but must be one number or ", lines,
        allows_blocks ? detail::text(", or ", block_counts(), " for blocks of ", block_) : "");
  }

  bool has_blocks() const { return has_blocks_; }
  /// What the epilogue multiplies by.
  detail::Argument epilogue_scale() const {
    return has_blocks_ ? 1.0 : detail::or_else(scale_.tensor, scale_.number);
  }
  /// What the product multiplies each block by.
  Tensor block_scales() const {
    return broadcast_to(has_blocks_ ? scale_.tensor->astype(float32, {.copy = false})
                                    : ones({}, {.device = matrices_.device()}),
                        block_counts());
  }
  /// The matrices times those.
  Tensor dequantized() const {
    return dequantize(matrices_, block_scales(), float32, {.block = block_});
  }

 private:
  Factor(const Tensor& matrices, Scale scale, const char* name, int inner_axis, const Shape& block)
      : matrices_(matrices),
        scale_(std::move(scale)),
        name_(name),
        inner_axis_(inner_axis),
        block_(block) {}

  Shape block_counts() const {
    return detail::joined(detail::sublist(matrices_.shape(), 0, -2),
                          {detail::ceil_div(matrices_.shape(-2), block_[0]),
                           detail::ceil_div(matrices_.shape(-1), block_[1])});
  }

  const Tensor& matrices_;
  Scale scale_;
  const char* name_;
  int inner_axis_;
  Shape block_;
  bool has_blocks_ = false;
};

void check_matrices(const Tensor& a, const Tensor& b, const char* function) {
  if (a.ndim() < 2 || b.ndim() < 2 || a.shape(-1) != b.shape(-2)) {
    fail<ValueError>(function, "a is ", a.shape(), " and b is ", b.shape(),
                     ", but they must be [..., M, K] and [..., K, N]");
  }
}

ProductCall block_scaled(const Tensor& a, const Factor& left, const Tensor& b, const Factor& right,
                         const char* function) {
  Tensors operands{a, b, left.block_scales(), right.block_scales()};
  // This form has no rules of its own.
  if (detail::is_tracked(detail::inputs_of(operands))) {
    return {left.dequantized(), right.dequantized(), function};
  }
  return {FusedMatmul::Form::block_scaled, std::move(operands), detail::no_rules, function};
}

Tensor scaled_product(const Tensor& a, const Tensor& b, const Fp8MatmulOptions& options,
                      const char* function) {
  detail::check_scaled_dtype(options.out_dtype, function);
  Factor left = Factor::left(a, options.scale_a);
  Factor right = Factor::right(b, options.scale_b);
  left.check(a.dtype() != int8, function);
  right.check(a.dtype() != int8, function);
  ProductCall product = left.has_blocks() || right.has_blocks()
                            ? block_scaled(a, left, b, right, function)
                            : ProductCall(a, b, function);
  product.accumulates_fast = options.fast_accumulation;
  if (const std::optional<Tensor>& bias = options.bias) {
    detail::require_floating(*bias, "bias", function);
    if (!detail::broadcasts_to(bias->shape(), product.sums().shape())) {
      fail<ValueError>(function, "bias is ", bias->shape(),
                       ", which does not broadcast to the result's ", product.sums().shape());
    }
  }
  return product.scaled(left.epilogue_scale(), right.epilogue_scale(), options.bias,
                        options.out_dtype);
}

}  // namespace

Tensor fp8_matmul(const Tensor& a, const Tensor& b, const Fp8MatmulOptions& options) {
  constexpr const char* function = "fp8_matmul";
  if ((a.dtype() != float8_e4m3fn && a.dtype() != float8_e5m2) || b.dtype() != float8_e4m3fn) {
    fail<TypeError>(function, "a is ", a.dtype(), " and b is ", b.dtype(),
                    ", but a must be float8_e4m3fn or float8_e5m2, and b float8_e4m3fn");
  }
  check_matrices(a, b, function);
  return scaled_product(a, b, options, function);
}

Tensor int8_matmul(const Tensor& a, const Tensor& b, const Int8MatmulOptions& options) {
  constexpr const char* function = "int8_matmul";
  if (a.dtype() != int8 || b.dtype() != int8) {
    fail<TypeError>(function, "a is ", a.dtype(), " and b is ", b.dtype(),
                    ", but both must be int8");
  }
  check_matrices(a, b, function);
  const auto& [scale_a, scale_b, dtype, bias] = options;
  if (!scale_a && !scale_b && !bias && dtype.value_or(int32) == int32) {
    return ProductCall(a, b, function).stored();
  }
  return scaled_product(
      a, b, {scale_a.value_or(1), scale_b.value_or(1), dtype.value_or(float32), bias}, function);
}

}  // namespace plait::quant
