#pragma once

#include "ops/kit/formula.hpp"
#include "ops/kit/rules.hpp"
#include "primitives/fused_matmul.hpp"

namespace plait::detail {

/// The rules of a dense product's sums. They read only the node's factors, so the rules of an
/// epilogue can hand them a gradient of the sums, and take from them a tangent in the compute type.
const Rules& dense_sum_rules();

/// A matrix product that waits for its epilogue, a formula whose first argument is `sums()`:
///
///     const ProductCall product(a, b, "function");
///     return product.finish(formula.bind(product.sums(), bias));
class ProductCall {
 public:
  /// Of operands as `FusedMatmul` takes them, whose inner sizes agree.
  ProductCall(FusedMatmul::Form form, Tensors operands, const Rules& sum_rules,
              const char* function);
  ProductCall(const Tensor& a, const Tensor& b, const char* function)
      : ProductCall(FusedMatmul::Form::dense, {a, b}, dense_sum_rules(), function) {}
  /// Of a matrix and the words of a packed weight. It has no derivatives.
  ProductCall(const Tensor& a, const Tensor& words, const PackedShape& shape, const char* function);

  /// Has the shape and dtype of the sums, and no elements.
  const Tensor& sums() const { return sums_; }
  const Tensors& operands() const { return operands_; }

  /// One kernel, recorded with `rules`. The node's inputs are the operands, then the epilogue's
  /// other tensors, which must broadcast to the sums.
  Tensors run(const MapCall& epilogue, const Rules& rules) const;
  /// The only output: by one kernel or, if a gradient is needed, by a map over the stored sums.
  Tensor finish(MapCall epilogue) const;
  /// The sums themselves or, if no gradient is needed, rounded to `dtype`.
  Tensor stored(std::optional<DType> dtype = {}) const;
  /// sums * by_row * by_column + bias, computed in `float32`.
  Tensor scaled(const Argument& by_row, const Argument& by_column,
                const std::optional<Tensor>& bias, DType dtype) const;

  bool accumulates_fast = false;

 private:
  FusedMatmul::Form form_;
  Tensors operands_;
  const Rules& sum_rules_;
  const char* function_;
  Tensor sums_;
  PackedShape packed_;
};

/// The dtype that a gradient's products take for factors of `dtype`: FP8 would lose the cotangent.
inline DType gradient_product_type(DType dtype) { return dtype.itemsize() == 1 ? float32 : dtype; }

/// Throws `TypeError` unless `dtype` is one that `ProductCall::scaled` offers to users.
void check_scaled_dtype(DType dtype, const char* function);

}  // namespace plait::detail
