// Products with a 2:4 matrix, and their derivatives.

#include "sparse/product.hpp"

#include "ops/kit/gradient_type.hpp"
#include "ops/products/matmul.hpp"
#include "plait/manipulation.hpp"
#include "plait/sparse24.hpp"
#include "sparse/pattern.hpp"

namespace plait {
namespace detail {
namespace {

/// How many elements of a weight its gradients may hold dense at a time.
constexpr std::int64_t slab_elements = 1 << 22;

Tensor joined_columns(const Tensors& slabs, DType dtype) {
  const Tensor whole = slabs.size() == 1 ? slabs[0] : concat(slabs, {.axis = 1});
  return whole.astype(dtype, {.copy = false});
}

/// The node's inputs are x, the transposed values, and the metadata.
const struct SparseSumRules final : Rules {
  void save(Node& node) const override {
    dense_sum_rules().save(node);
    node.save_input(2);
  }

  // The pattern does not survive transposing, so these products are dense. They take a slab of the
  // weight's columns at a time, which leaves every sum whole.
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const DType dtype = node.input_spec(0).dtype;
    const auto as_factor = [&](const Tensor& x) {
      return x.astype(gradient_product_type(dtype), {.copy = false});
    };
    const auto product = [&](const Tensor& a, const Tensor& b, DType result) {
      const Rounding rounding = result == dtype ? Rounding::to_operands : Rounding::none;
      return multiply_matrices(a, as_factor(b), rounding, node.primitive().function());
    };
    const DType of_values = gradient_spec(node, 1).dtype;
    Tensors result(wanted.size());
    if (!wanted[0] && !wanted[1]) return result;

    const Tensor cotangent = as_factor(cotangents[0]);
    const std::int64_t in = node.input_spec(0).shape[1];
    const std::int64_t width = round_up(ceil_div(slab_elements, cotangent.shape(1) + 1), 128);
    Tensors by_x;
    Tensors by_values;
    for (std::int64_t start = 0; start == 0 || start < in; start += width) {
      const std::int64_t length = std::min(width, in - start);
      const Tensor masks = unpack_masks(node.input(2), start / run_length, length / run_length);
      if (wanted[0]) {
        const Tensor values = narrow(node.input(1).T(), 1, start / 2, length / 2);
        by_x.push_back(product(cotangent, expand(values, masks), dtype));
      }
      if (wanted[1]) {
        const Tensor x = narrow(node.input(0), 1, start, length);
        by_values.push_back(compress(product(cotangent.T(), x, of_values), masks));
      }
    }
    if (wanted[0]) result[0] = joined_columns(by_x, dtype);
    if (wanted[1]) result[1] = joined_columns(by_values, of_values).T();
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const auto product = [&](const Tensor& x, const Tensor& values) {
      return sparse_product(x, values.T(), node.input(2), node.primitive().function()).stored();
    };
    return {product_tangent(node, tangents, product)};
  }
} sparse_rules;

/// A scale with one number for each of `rows`, or for all, as a matrix of one column.
std::optional<Tensor> as_column(const std::optional<Tensor>& scale, const Shape& rows,
                                const char* name) {
  constexpr const char* function = "matmul_2_4";
  if (!scale) return scale;
  if (!scale->dtype().is_floating()) {
    fail<TypeError>(function, name, " must be floating-point, not ", scale->dtype());
  }
  if (scale->size() == 1) return scale->reshape({1, 1});
  const Shape column = joined(rows, {1});
  if (scale->shape() == rows) return scale->reshape({element_count(rows), 1});
  if (!broadcasts_to(scale->shape(), column)) {
    fail<ValueError>(function, name, " is ", scale->shape(), " but must be one number or ", column);
  }
  return broadcast_to(*scale, column).reshape({element_count(rows), 1});
}

}  // namespace

const Rules& sparse_sum_rules() { return sparse_rules; }

ProductCall sparse_product(const Tensor& x, const Tensor& values, const Tensor& metadata,
                           const char* function) {
  const Tensor rows =
      x.ndim() == 2 ? x : x.reshape({element_count(sublist(x.shape(), 0, -1)), x.shape(-1)});
  return {FusedMatmul::Form::sparse, {rows, values.T(), metadata}, sparse_rules, function};
}

}  // namespace detail

Tensor sparse::matmul_2_4(const Tensor& x, const Sparse24& w, const Matmul24Options& options) {
  using namespace detail;
  constexpr const char* function = "matmul_2_4";
  const DType dtype = w.dtype();
  if (x.dtype() != dtype) {
    fail<TypeError>(function, "x is ", x.dtype(), " but must have w's dtype, ", dtype);
  }
  const Shape weight = w.shape();
  if (x.ndim() == 0 || x.shape(-1) != weight[1]) {
    fail<ValueError>(function, "x is ", x.shape(), " and w is ", weight,
                     ", but they must be [..., in] and [out, in]");
  }
  const Shape rows = sublist(x.shape(), 0, -1);
  const Shape shape = joined(rows, {weight[0]});
  ProductCall product = sparse_product(x, w.values(), w.metadata(), function);
  product.accumulates_fast = options.fast_accumulation;

  const auto is_one = [](const quant::Scale& scale) { return !scale.tensor && scale.number == 1; };
  if (dtype == int8 && is_one(options.scale_x) && is_one(options.scale_w) &&
      options.out_dtype.value_or(int32) == int32) {
    return product.stored().reshape(shape);
  }
  const DType result = options.out_dtype.value_or(dtype.itemsize() == 1 ? float32 : dtype);
  check_scaled_dtype(result, function);
  const std::optional<Tensor> by_row = as_column(options.scale_x.tensor, rows, "scale_x");
  std::optional<Tensor> by_column = as_column(options.scale_w.tensor, {weight[0]}, "scale_w");
  if (by_column) by_column = by_column->T();
  return product
      .scaled(or_else(by_row, options.scale_x.number), or_else(by_column, options.scale_w.number),
              {}, result)
      .reshape(shape);
}

}  // namespace plait
