#include "ops/products/matmul.hpp"

#include <atomic>

#include "ops/kit/formula.hpp"
#include "ops/kit/gradient_type.hpp"
#include "ops/kit/rules.hpp"
#include "ops/products/fused_matmul.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"
#include "plait/products.hpp"
#include "primitives/backend.hpp"
#include "primitives/matmul.hpp"

namespace plait {
namespace detail {
namespace {

std::atomic<bool> allows_tf32{false};

bool is_column_major(const Layout& matrices) {
  return matrices.strides.back() != 1 && matrices.strides[matrices.rank() - 2] == 1;
}

const struct MatmulRules final : Rules {
  void save(Node& node) const override { save_factors(node); }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const char* function = node.primitive().function();
    const Tensor cotangent = cotangents[0].astype(node.input_spec(0).dtype, {.copy = false});
    Tensors result(2);
    if (wanted[0])
      result[0] = operand_gradient(cotangent, node.input(1).mT(), gradient_spec(node, 0), function);
    if (wanted[1])
      result[1] = operand_gradient(node.input(0).mT(), cotangent, gradient_spec(node, 1), function);
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const auto product = [&](const Tensor& a, const Tensor& b) {
      return dispatch(node.primitive(), *this, {&a, &b});
    };
    return {product_tangent(node, tangents, product)};
  }
} matmul_rules;

/// Integers and booleans. Thin products are a reduction of element-wise ones that are never stored.
Tensor multiply_exactly(const Tensor& a, const Tensor& b) {
  static const Formula term("matmul", Op::multiply);
  constexpr std::int64_t least_tiled = 8;
  const SemiringMatmul tiled = a.dtype() == bool_
                                   ? SemiringMatmul("matmul", Combine::maximum, Combine::minimum)
                                   : SemiringMatmul("matmul", Combine::add, Combine::multiply);
  if (std::min({a.shape(-2), a.shape(-1), b.shape(-1)}) >= least_tiled &&
      has_kernel(a.device(), tiled)) {
    // Unsigned arithmetic wraps to the same bits.
    const DType words = unsigned_type(compute_type(a.dtype()).itemsize());
    const Tensor left = a.astype(words, {.copy = false});
    const Tensor right = b.astype(words, {.copy = false});
    return dispatch(tiled, no_rules, {&left, &right}).astype(a.dtype(), {.copy = false});
  }
  const Tensor rows = expand_dims(a, -1);
  const Tensor columns = expand_dims(b, -3);
  const MapCall terms = term.bind(rows, columns);
  const bool is_logical = a.dtype() == bool_ && a.shape(-1) > 0;
  const AxisSet inner(-2, static_cast<int>(terms.map.shape.size()), "matmul");
  return terms.reduce(is_logical ? Combine::maximum : Combine::add, inner, false);
}

Tensor multiply_complex(const Tensor& a, const Tensor& b, const char* function) {
  static const Formula combine("matmul", [](Value rr, Value ii, Value ri, Value ir) {
    return make_complex(rr - ii, ri + ir);
  });
  const std::array a_parts{real(a), imag(a)};
  const std::array b_parts{real(b), imag(b)};
  const auto product = [&](int i, int j) {
    return multiply_matrices(a_parts[i], b_parts[j], Rounding::none, function);
  };
  return combine(product(0, 0), product(1, 1), product(0, 1), product(1, 0));
}

}  // namespace

bool is_tf32_allowed() { return allows_tf32; }

Tensor operand_gradient(Tensor a, Tensor b, const Array& operand, const char* function) {
  const bool is_shared = element_count(sublist(operand.shape, 0, -2)) == 1;
  if (is_shared && sublist(a.shape(), 0, -2) == sublist(b.shape(), 0, -2)) {
    // The sum over the batch joins the product's own sum.
    a = a.mT().flatten(0, -2).mT();
    b = b.flatten(0, -2);
  }
  const Shape batch = broadcast_shapes(sublist(a.shape(), 0, -2), sublist(b.shape(), 0, -2));
  const bool is_summed = element_count(batch) != element_count(sublist(operand.shape, 0, -2));
  const Rounding rounding =
      is_summed || operand.dtype != a.dtype() ? Rounding::none : Rounding::to_operands;
  const Tensor product = is_column_major(operand) && a.dtype() == b.dtype()
                             ? multiply_matrices(b.mT(), a.mT(), rounding, function).mT()
                             : multiply_matrices(a, b, rounding, function);
  return sum_to_shape(product, operand.shape).astype(operand.dtype, {.copy = false});
}

Tensor multiply_matrices(const Tensor& a, const Tensor& b, Rounding rounding,
                         const char* function) {
  const DType dtype = a.dtype();
  const DType result = rounding == Rounding::none ? compute_type(dtype) : dtype;
  if (dtype.is_complex()) return multiply_complex(a, b, function);
  if (!dtype.is_floating()) return multiply_exactly(a, b);
  if (dtype.itemsize() == 1) {
    return multiply_matrices(a.astype(bfloat16), b.astype(bfloat16), Rounding::none, function)
        .astype(result, {.copy = false});
  }
  if (is_narrower(b.dtype(), dtype)) {
    const ProductCall product(a, b, function);
    return is_tracked({&a, &b}) ? product.stored().astype(result, {.copy = false})
                                : product.stored(result);
  }
  return dispatch(Matmul(function, result, allows_tf32), matmul_rules, {&a, &b});
}

}  // namespace detail

Tensor matmul(const Tensor& x, const Tensor& y) {
  const auto fail_shapes = [&](const char* problem) {
    detail::fail<ValueError>("matmul", problem, ": x is ", x.shape(), " and y is ", y.shape());
  };
  if (x.ndim() == 0 || y.ndim() == 0) fail_shapes("both need at least one axis");
  if (x.shape(-1) != y.shape(y.ndim() == 1 ? 0 : -2)) fail_shapes("inner sizes differ");
  const DType dtype = detail::promote(x.dtype(), y.dtype(), "matmul");
  const Tensor a = (x.ndim() == 1 ? expand_dims(x, 0) : x).astype(dtype, {.copy = false});
  const Tensor b = (y.ndim() == 1 ? expand_dims(y, 1) : y).astype(dtype, {.copy = false});
  Tensor product = multiply_matrices(a, b, detail::Rounding::to_operands, "matmul");
  if (x.ndim() == 1) product = squeeze(product, -2);
  return y.ndim() == 1 ? squeeze(product, -1) : product;
}

void set_matmul_precision(std::string_view precision) {
  if (precision != "float32" && precision != "tf32") {
    detail::fail<ValueError>("set_matmul_precision", '"', precision,
                             R"(" is neither "float32" nor "tf32")");
  }
  detail::allows_tf32 = precision == "tf32";
}

}  // namespace plait
