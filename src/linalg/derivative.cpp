#include "linalg/derivative.hpp"

namespace plait::linalg {
namespace {

struct DerivativeStep final : detail::RecordedStep<DerivativeStep> {
  DerivativeStep(const char* function, Derivative rule)
      : RecordedStep(function), derivative(std::move(rule)) {}

  Derivative derivative;
};

/// The transpose of a linear function of tensors like `models`, applied to `cotangents`. Results
/// without a cotangent take no part, so their infinities do no harm.
Tensors transposed(const Function& linear, const Tensors& models, const Tensors& cotangents) {
  const auto with_cotangents = [&](const Tensors& all) {
    Tensors some;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (cotangents[i].defined()) some.push_back(all[i]);
    }
    return some;
  };
  Tensors origin;
  for (const Tensor& x : models)
    origin.push_back(detail::broadcast_zeros(x.shape(), x.dtype(), x.device()));
  return vjp([&](const Tensors& directions) { return with_cotangents(linear(directions)); }, origin)
      .pullback(with_cotangents(cotangents));
}

const struct StepRules final : detail::Rules {
  void save(Node& node) const override {
    node.save_inputs();
    node.save_outputs();
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const Derivative& derivative = node.primitive<DerivativeStep>().derivative;
    if (derivative.reverse) return derivative.reverse(node, cotangents, wanted);
    if (!derivative.forward) return Rules::vjp(node, cotangents, wanted);
    Tensors inputs;
    for (std::size_t i = 0; i < wanted.size(); ++i) inputs.push_back(node.input(i));
    return transposed(
        [&](const Tensors& directions) { return derivative.forward(node, directions); }, inputs,
        cotangents);
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Derivative& derivative = node.primitive<DerivativeStep>().derivative;
    if (!derivative.forward) return Rules::jvp(node, tangents);
    return derivative.forward(node, detail::or_zeros(node, tangents));
  }
} step_rules;

}  // namespace

Tensors recorded(const char* function, const Tensors& inputs, Tensors outputs,
                 const Derivative& derivative) {
  for (Tensor& output : outputs) output = output.detach().contiguous();
  if (detail::is_tracked(detail::inputs_of(inputs)))
    detail::record(DerivativeStep(function, derivative), step_rules, detail::inputs_of(inputs),
                   outputs);
  return outputs;
}

Tensor LinearSystem::operator()(const Tensor& a, const Tensor& b, bool is_adjoint) const {
  Tensor x = solve(a.detach(), b.detach(), is_adjoint);
  if (!is_tracked(a) && !is_tracked(b)) return x;
  const auto forward = [system = *this, is_adjoint](const Node& node, const Tensors& tangents) {
    const Tensor change = system.multiply(tangents[0], node.output(0), is_adjoint);
    return Tensors{system(node.input(0), tangents[1] - change, is_adjoint)};
  };
  const auto reverse = [system = *this, is_adjoint](const Node& node, const Tensors& cotangents,
                                                    const Flags& wanted) {
    const Tensor by_b = system(node.input(0), cotangents[0], !is_adjoint);
    if (!wanted[0]) return Tensors{Tensor(), by_b};
    const Function product = [&](const Tensors& directions) {
      return Tensors{system.multiply(directions[0], node.output(0), is_adjoint)};
    };
    return Tensors{transposed(product, {node.input(0)}, {-by_b})[0], by_b};
  };
  return recorded(function, {a, b}, {x}, {forward, reverse})[0];
}

Tensor divide_left(const Tensor& a, const Tensor& b, Triangle triangle, const char* function) {
  const auto solve = [=](const Tensor& m, const Tensor& right, bool is_adjoint) {
    return is_adjoint ? substitute(adjoint(m), right, triangle.transposed(), function)
                      : substitute(m, right, triangle, function);
  };
  const auto multiply = [=](const Tensor& m, const Tensor& x, bool is_adjoint) {
    const int skipped = triangle.has_unit_diagonal ? 1 : 0;
    const Tensor read = triangle.is_lower ? tril(m, {-skipped}) : triu(m, {skipped});
    return matmul(is_adjoint ? adjoint(read) : read, x);
  };
  return LinearSystem{function, solve, multiply}(a, b);
}

Tensor divide_right(const Tensor& b, const Tensor& a, Triangle triangle, const char* function) {
  return divide_left(a.mT(), b.mT(), triangle.transposed(), function).mT();
}

Tensor with_complement(const Tensor& basis, const Tensor& leading_tangent) {
  const int64_t count = leading_tangent.shape(-1);
  if (count == basis.shape(-1)) return leading_tangent;
  const Tensor overlaps = matmul(adjoint(leading_tangent), from(basis, -1, count));
  return concat({leading_tangent, -matmul(first(basis, -1, count), overlaps)}, {-1});
}

}  // namespace plait::linalg
