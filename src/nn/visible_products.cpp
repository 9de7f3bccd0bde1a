#include "nn/visible_products.hpp"

#include <limits>

#include "dispatch/dispatch.hpp"
#include "ops/kit/formula.hpp"
#include "ops/products/matmul.hpp"
#include "plait/autograd.hpp"
#include "plait/indexing.hpp"
#include "plait/operators.hpp"

namespace plait::detail {
namespace {

constexpr const char* visible_product_name = "attention";

Tensor unrounded_product(const Tensor& a, const Tensor& b) {
  const DType dtype = a.dtype() == b.dtype() ? a.dtype() : compute_type(a.dtype());
  return multiply_matrices(a.astype(dtype, {.copy = false}), b.astype(dtype, {.copy = false}),
                           Rounding::none, visible_product_name);
}

Tensor unrecorded_sums(const Tensor& weights, const Tensor& y, const Tensor& visible) {
  static const Formula quarantine(visible_product_name, [](Value x) {
    const Value is_bad = isnan(x) | isinf(x);
    return Values{where(is_bad, 0, x), convert(is_bad, x.dtype())};
  });
  static const Formula tainted(visible_product_name, [](Value sum, Value bad_terms) {
    return where(bad_terms > 0, std::numeric_limits<double>::quiet_NaN(), sum);
  });
  const Tensors parts = quarantine.bind(y).run_all();
  return tainted(unrounded_product(where(visible, weights, 0), parts[0]),
                 unrounded_product(visible.astype(y.dtype()), parts[1]));
}

/// Its inputs are the two operands and the mask.
struct VisibleProduct final : RecordedStep<VisibleProduct> {
  explicit VisibleProduct(bool sums) : RecordedStep(visible_product_name), is_sums(sums) {}

  Tensor operator()(const Tensor& x, const Tensor& y, const Tensor& visible) const;

  bool is_sums;
};

const struct VisibleProductRules final : Rules {
  void save(Node& node) const override { node.save_inputs(); }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const bool is_sums = node.primitive<VisibleProduct>().is_sums;
    const Tensor x = node.input(0);
    const Tensor y = node.input(1);
    const Tensor visible = node.input(2);
    const Tensor& given = cotangents[0];
    Tensors gradients(3);
    if (wanted[0]) {
      gradients[0] = VisibleProduct(!is_sums)(given, y, visible).astype(x.dtype(), {.copy = false});
    }
    if (wanted[1]) {
      gradients[1] = visible_sums((is_sums ? x : given).mT(), is_sums ? given : x, visible.mT())
                         .astype(y.dtype(), {.copy = false});
    }
    return gradients;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const auto& product = node.primitive<VisibleProduct>();
    const auto by_x = [&] { return product(tangents[0], node.input(1), node.input(2)); };
    const auto by_y = [&] { return product(node.input(0), tangents[1], node.input(2)); };
    if (!tangents[0].defined()) return {by_y()};
    return {tangents[1].defined() ? by_x() + by_y() : by_x()};
  }
} visible_product_rules;

Tensor VisibleProduct::operator()(const Tensor& x, const Tensor& y, const Tensor& visible) const {
  Tensors outputs{is_sums ? unrecorded_sums(x.detach(), y.detach(), visible)
                          : where(visible, unrounded_product(x.detach(), y.detach().mT()), 0)};
  const Inputs inputs{&x, &y, &visible};
  if (is_tracked(inputs)) record(*this, visible_product_rules, inputs, outputs);
  return outputs[0];
}

}  // namespace

Tensor visible_dots(const Tensor& x, const Tensor& y, const Tensor& visible) {
  return VisibleProduct(false)(x, y, visible);
}

Tensor visible_sums(const Tensor& weights, const Tensor& y, const Tensor& visible) {
  return VisibleProduct(true)(weights, y, visible);
}

}  // namespace plait::detail
