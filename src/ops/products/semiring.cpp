#include <algorithm>

#include "ops/kit/formula.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/products.hpp"
#include "primitives/matmul.hpp"

namespace plait {

using detail::AxisSet;
using detail::Combine;
using detail::fail;
using detail::Flags;
using detail::Formula;
using detail::Node;
using detail::SemiringMatmul;
using detail::Value;

namespace {

constexpr const char* function = "semiring_matmul";

/// One term's part in its result's derivative, given weights for its two factors.
template <Combine sum, Combine product>
Value weighted_term(Value a, Value b, Value result, Value of_a, Value of_b) {
  const Value term = compute(opcode_of(product), {a, b});
  Value weight = constant_like(a, 0) + of_a + of_b;
  if (product != Combine::add) {
    weight =
        where(a == b, weight * 0.5, where((a == term) | isnan(a), convert(of_a, a.dtype()), of_b));
  }
  return sum == Combine::add ? weight : where((term == result) | isnan(term), weight, 0);
}

struct Semiring {
  std::string_view name;
  Combine sum;
  Combine product;
  Formula term;
};

template <Combine sum, Combine product>
Semiring make_semiring(std::string_view name) {
  return {name, sum, product, Formula(function, weighted_term<sum, product>)};
}

const std::array<Semiring, 5>& semirings() {
  using enum Combine;
  static const std::array all{
      make_semiring<minimum, add>("min_plus"), make_semiring<maximum, add>("max_plus"),
      make_semiring<maximum, minimum>("max_min"), make_semiring<minimum, maximum>("min_max"),
      make_semiring<add, maximum>("plus_max")};
  return all;
}

/// A recorded product's terms, as [..., M, K, N], which are only ever reduced and never stored.
class Terms {
 public:
  explicit Terms(const Node& node)
      : primitive_(node.primitive<SemiringMatmul>()),
        a_(expand_dims(node.input(0).detach(), -1)),
        b_(expand_dims(node.input(1).detach(), -3)),
        result_(expand_dims(node.output(0).detach(), -2)) {}

  Tensor sum(const detail::Argument& of_a, const detail::Argument& of_b, int axis) const {
    const auto* semiring = std::ranges::find_if(semirings(), [&](const Semiring& known) {
      return known.sum == primitive_.sum && known.product == primitive_.product;
    });
    return semiring->term.bind(a_, b_, result_, of_a, of_b)
        .reduce(Combine::add, AxisSet(axis, result_.ndim(), function), false);
  }

  /// x [..., M, N] divided among the terms that tie for each result.
  Tensor shared(const Tensor& x) const {
    if (primitive_.sum == Combine::add) return x;
    return x / sum(1, primitive_.product == Combine::add ? 0 : 1, -2);
  }

 private:
  const SemiringMatmul& primitive_;
  Tensor a_;
  Tensor b_;
  Tensor result_;
};

const struct SemiringRules final : detail::Rules {
  void save(Node& node) const override {
    node.save_input(0);
    node.save_input(1);
    node.save_outputs();
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const Terms terms(node);
    const Tensor cotangent = expand_dims(terms.shared(cotangents[0]), -2);
    Tensors result(2);
    if (wanted[0])
      result[0] = detail::sum_to_shape(terms.sum(cotangent, 0, -1), node.input_spec(0).shape);
    if (wanted[1])
      result[1] = detail::sum_to_shape(terms.sum(0, cotangent, -3), node.input_spec(1).shape);
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Terms terms(node);
    const Tensors filled = or_zeros(node, tangents);
    return {terms.shared(terms.sum(expand_dims(filled[0], -1), expand_dims(filled[1], -3), -2))};
  }
} semiring_rules;

}  // namespace

Tensor semiring_matmul(const Tensor& a, const Tensor& b, std::string_view semiring) {
  const bool is_logical = semiring == "or_and";
  const auto* found =
      std::ranges::find(semirings(), is_logical ? "max_min" : semiring, &Semiring::name);
  if (found == semirings().end()) {
    fail<ValueError>(function, "unknown semiring \"", semiring,
                     "\"; there are min_plus, max_plus, max_min, min_max, or_and and plus_max");
  }
  if (a.ndim() < 2 || b.ndim() < 2 || a.shape(-1) != b.shape(-2)) {
    fail<ValueError>(function, "a is ", a.shape(), " and b is ", b.shape(),
                     ", but they must be [..., M, K] and [..., K, N]");
  }
  const DType dtype = is_logical ? bool_ : detail::promote(a.dtype(), b.dtype(), function);
  if (dtype.is_complex()) fail<TypeError>(function, dtype, " numbers have no order");
  if (a.shape(-1) == 0) {
    const Shape batch = detail::broadcast(detail::sublist(a.shape(), 0, -2),
                                          detail::sublist(b.shape(), 0, -2), function);
    const bool is_false = dtype == bool_ && found->sum != Combine::minimum;
    return full(detail::joined(batch, {a.shape(-2), b.shape(-1)}),
                is_false ? Scalar(false) : identity_of(found->sum), {dtype, a.device()});
  }
  const auto widened = [&](const Tensor& x) {
    return x.astype(dtype, {.copy = false}).astype(detail::compute_type(dtype), {.copy = false});
  };
  const Tensor left = widened(a);
  const Tensor right = widened(b);
  return dispatch(SemiringMatmul(function, found->sum, found->product), semiring_rules,
                  {&left, &right})
      .astype(dtype, {.copy = false});
}

}  // namespace plait
