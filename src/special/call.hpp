#pragma once

// What all special functions share: their dtypes, and derivatives that are functions again.

#include "ops/kit/formula.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {

/// Rules from the partial derivatives of an element-wise function.
class Partials final : public Rules {
 public:
  /// The derivative of each output in input `which`. The inputs come in the device's widest float.
  using Of = Tensors (*)(const Tensors& inputs, std::size_t which);

  /// The first inputs are named in `fixed`, and have no derivative.
  explicit Partials(Of of, std::initializer_list<const char*> fixed = {})
      : of_(of), fixed_(fixed) {}

  void save(Node& node) const override;
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override;
  Tensors jvp(const Node& node, const Tensors& tangents) const override;

  Tensors run(const MapCall& call) const;

 private:
  Tensors at(const Node& node, std::size_t which) const;

  Of of_;
  std::vector<const char*> fixed_;
};

/// Rules from a formula of a cotangent or tangent, the input, and the dtype to compute in.
class ChainRule final : public Rules {
 public:
  template <class Body>
  ChainRule(const char* function, Body body) : formula_(function, body) {}

  void save(Node& node) const override;
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override;
  Tensors jvp(const Node& node, const Tensors& tangents) const override;

 private:
  Formula formula_;
};

/// The arguments of one call, as tensors of their device's widest float.
struct Widened {
  /// Throws `TypeError` if one is complex or none is a tensor.
  Widened(const char* function, std::initializer_list<Operand> operands);

  /// x in the dtype of the call's result.
  Tensor rounded(const Tensor& x) const { return x.astype(dtype, {.copy = false}); }

  Tensors tensors;
  DType dtype;
};

/// The dtype of the result for an argument of `dtype`. Throws `TypeError` if that is complex.
DType real_result(DType dtype, const char* function);

/// A function of one argument. Its formula runs in the device's widest float, and rounds once. It
/// may take the result's dtype too, and spare the work that would be rounded away.
template <auto body>
MapCall widely(const char* function, const Tensor& x) {
  static const Formula formula(function, [](Value given, Value working, Value result) {
    const Value wide = convert(given, working.dtype());
    Values values;
    if constexpr (std::is_invocable_v<decltype(body), Value, DType>) {
      // Integers may have more digits than their result.
      values = Values{body(wide, given.dtype().is_floating() ? result.dtype() : working.dtype())};
    } else {
      values = Values{body(wide)};
    }
    for (Value& value : values) value = convert(value, result.dtype());
    return values;
  });
  return formula.bind(x, widest_float(x.device()), real_result(x.dtype(), function));
}

/// The same, with one result, whose derivative is `derivative`.
template <auto body, Tensor (*derivative)(const Tensor&)>
Tensor with_derivative(const char* function, const Tensor& x) {
  static const Partials partials(
      [](const Tensors& inputs, std::size_t /*which*/) { return Tensors{derivative(inputs[0])}; });
  return partials.run(widely<body>(function, x))[0];
}

/// The same, where the derivative is a formula, so that the chain rule takes one pass.
template <auto body, Value (*derivative)(const Value&)>
Tensor with_derivative(const char* function, const Tensor& x) {
  static const ChainRule rule(function, [](Value incoming, Value given, Value working) {
    return convert(incoming * derivative(convert(given, working.dtype())), given.dtype());
  });
  const MapCall call = widely<body>(function, x);
  return dispatch(call.map, rule, call.inputs);
}

}  // namespace plait::detail
