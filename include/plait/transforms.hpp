#pragma once

// Functions that make functions. All of them nest, in any order.

#include <optional>
#include <string_view>

#include "plait/autograd.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// A function from tensors to one real number, such as a loss.
using ScalarFunction = std::function<Tensor(const Tensors&)>;
/// A function from one tensor to another.
using UnaryFunction = std::function<Tensor(const Tensor&)>;

/// A result with auxiliary tensors, such as a loss's metrics. A transform whose function returns
/// one differentiates only `value`, and returns its own result with the same `aux`.
template <class T>
struct WithAux {
  T value;
  Tensors aux;
};
/// As `ScalarFunction` and `Function`, with auxiliary results.
using ScalarFunctionWithAux = std::function<WithAux<Tensor>(const Tensors&)>;
using FunctionWithAux = std::function<WithAux<Tensors>(const Tensors&)>;

/// For each tensor, or one for all: the axis along which its examples lie, or `std::nullopt` if
/// they share it.
using VmapAxes = std::vector<std::optional<int>>;

/// Where the examples lie in the arguments and in the results.
struct VmapOptions {
  VmapAxes in_axes{0};
  VmapAxes out_axes{0};
};

/// `f`, which is written for one example, as a function of many. Each call traces `f` once, and
/// runs its kernels on all the examples together. Random draws differ between them. A call throws
/// `IndexError` for a missing axis, and `ValueError` if the mapped axes differ in size, or if `f`
/// reads a value, makes a shape from values, uses a `grad()`, or writes an example's values to a
/// tensor that they share.
Function vmap(Function f, const VmapOptions& options = {});
/// As above, for one argument and one result.
UnaryFunction vmap(UnaryFunction f, const VmapOptions& options = {});

/// The positions of the arguments to differentiate by; negative ones count from the end.
struct GradOptions {
  Dims argnums{0};
};

/// What the function that `value_and_grad` makes returns.
struct ValueAndGrad {
  Tensor value;
  Tensors grad;
};

/// The function that gives f's gradient by each of `argnums`. No `grad()` changes. A call throws
/// `ValueError` unless `f` returns one real number, `IndexError` for a position that has no
/// argument, and `TypeError` for an argument there that is not floating or complex.
Function grad(ScalarFunction f, const GradOptions& options = {});
/// As above, for one argument.
UnaryFunction grad(UnaryFunction f);
/// As above, with auxiliary results.
FunctionWithAux grad(ScalarFunctionWithAux f, const GradOptions& options = {});

/// As `grad`, with f's value too.
std::function<ValueAndGrad(const Tensors&)> value_and_grad(ScalarFunction f,
                                                           const GradOptions& options = {});
/// As above, with auxiliary results.
std::function<WithAux<ValueAndGrad>(const Tensors&)> value_and_grad(
    ScalarFunctionWithAux f, const GradOptions& options = {});

/// As the `vjp` of `autograd.hpp`, with auxiliary results.
WithAux<VjpResult> vjp(const FunctionWithAux& f, const Tensors& primals);

/// Options of `jacobian`.
struct JacobianOptions {
  /// As for `grad`.
  Dims argnums{0};
  /// `"forward"` maps over the arguments' elements and `"reverse"` over the results'. `"auto"`
  /// takes the fewer, and reverse mode if `f` has no forward derivative.
  std::string_view mode = "auto";
};

/// The function that gives, for each result of `f` in turn, its derivative by each of `argnums`,
/// with the result's axes and then the argument's. `f` runs once, and its derivative under `vmap`.
/// Throws `ValueError` for an unknown mode. A call throws as `grad` does, and `TypeError` unless
/// the results and those arguments are real floats.
Function jacobian(Function f, const JacobianOptions& options = {});
/// As above, for one argument and one result.
UnaryFunction jacobian(UnaryFunction f, const JacobianOptions& options = {});
/// As above, with auxiliary results.
FunctionWithAux jacobian(FunctionWithAux f, const JacobianOptions& options = {});

/// The Jacobian of f's gradient: a block for each pair of `argnums`, in row-major order.
Function hessian(ScalarFunction f, const GradOptions& options = {});
/// As above, for one argument.
UnaryFunction hessian(UnaryFunction f);

/// The Hessian of `f` at `primals` times `tangents`, without forming it. Throws as `grad` does, and
/// `ValueError` if the tangents do not match the primals.
Tensors hvp(const ScalarFunction& f, const Tensors& primals, const Tensors& tangents);

/// `f` as a function that keeps only its arguments for the backward pass, and then runs again with
/// the same random draws. Tensors that it captures get their gradients too. Where gradients are
/// recorded, it is a `ValueError` if a tensor that `f` reads but did not make is written before
/// that pass, by `f` as well.
Function checkpoint(Function f);
/// As above, for one argument and one result.
UnaryFunction checkpoint(UnaryFunction f);

/// A derivative of `custom_gradient`. It takes the inputs, the outputs, and a cotangent for each
/// output (in reverse mode) or a tangent for each input (in forward mode). An undefined result
/// stands for zero.
using DerivativeRule =
    std::function<Tensors(const Tensors& inputs, const Tensors& outputs, const Tensors& incoming)>;

/// `forward` with derivatives of the caller's own. `vjp` gives a gradient for each input and `jvp`
/// a tangent for each output; written in Plait's functions, they differentiate again. A call throws
/// `ValueError` if `forward` uses a captured tensor that requires a gradient, and differentiating
/// does if the rule is missing or its results do not match.
Function custom_gradient(Function forward, DerivativeRule vjp, DerivativeRule jvp = nullptr);

namespace detail {
// One call of `vmap`, for a binding that knows the results' axes only once `f` has returned.
Tensors call_vmapped(const Function& f, const Tensors& arguments, const VmapAxes& in_axes,
                     const std::function<VmapAxes()>& out_axes);
}  // namespace detail

}  // namespace plait
#pragma GCC visibility pop
