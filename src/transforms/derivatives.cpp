// Gradients, Jacobians and Hessians as functions.

#include "plait/creation.hpp"
#include "plait/transforms.hpp"
#include "transforms/jacobian.hpp"

namespace plait {

using detail::fail;
using detail::JacobianMode;
using detail::MarkedCall;

namespace {

Dims positions_in(const Tensors& arguments, Dims argnums, const char* function) {
  const std::int64_t count = std::ssize(arguments);
  for (std::int64_t& position : argnums) {
    if (position < -count || position >= count) {
      fail<IndexError>(function, "argnums has ", position, ", but there are ", count, " arguments");
    }
    if (position < 0) position += count;
    if (std::find(argnums.begin(), &position, position) != &position) {
      fail<ValueError>(function, "argnums names argument ", position, " twice");
    }
  }
  return argnums;
}

/// `f` at `arguments`, as a function of those at `positions`.
MarkedCall call_varying(const FunctionWithAux& f, const Tensors& arguments, const Dims& positions,
                        const char* function) {
  Tensors primals;
  for (const std::int64_t position : positions) primals.push_back(arguments[position]);
  const auto partial = [&](const Tensors& varying) {
    Tensors all = arguments;
    for (std::size_t i = 0; i < varying.size(); ++i) all[positions[i]] = varying[i];
    return f(all);
  };
  return {partial, primals, function};
}

template <class T>
std::function<WithAux<T>(const Tensors&)> with_no_aux(std::function<T(const Tensors&)> f) {
  return [f = std::move(f)](const Tensors& x) { return WithAux<T>{f(x), {}}; };
}

template <class T>
std::function<T(const Tensors&)> without_aux(std::function<WithAux<T>(const Tensors&)> f) {
  return [f = std::move(f)](const Tensors& x) { return f(x).value; };
}

WithAux<ValueAndGrad> differentiate(const ScalarFunctionWithAux& f, const Tensors& arguments,
                                    const Dims& argnums, const char* function) {
  const auto as_list = [&](const Tensors& x) {
    auto [value, aux] = f(x);
    return WithAux<Tensors>{{std::move(value)}, std::move(aux)};
  };
  MarkedCall call =
      call_varying(as_list, arguments, positions_in(arguments, argnums, function), function);
  const Tensor& value = call.outputs()[0];
  if (value.size() != 1 || !value.dtype().is_floating()) {
    fail<ValueError>(function, "the function returned ", value.dtype(), ' ', value.shape(),
                     ", which is not one real number; use vjp or jacobian");
  }
  return {{value, call.pull_back({ones_like(value)}, /*is_last=*/true)}, call.take_aux()};
}

FunctionWithAux gradient_function(ScalarFunctionWithAux f, const Dims& argnums,
                                  const char* function) {
  return [f = std::move(f), argnums, function](const Tensors& arguments) {
    auto [both, aux] = differentiate(f, arguments, argnums, function);
    return WithAux<Tensors>{std::move(both.grad), std::move(aux)};
  };
}

FunctionWithAux jacobian_function(FunctionWithAux f, const Dims& argnums, JacobianMode mode,
                                  const char* function) {
  return [f = std::move(f), argnums, mode, function](const Tensors& arguments) {
    const auto require_real = [&](const Tensor& x) {
      if (!x.dtype().is_floating()) fail<TypeError>(function, "not defined for ", x.dtype());
    };
    const Dims positions = positions_in(arguments, argnums, function);
    for (const std::int64_t position : positions) require_real(arguments[position]);
    MarkedCall call = call_varying(f, arguments, positions, function);
    std::ranges::for_each(call.outputs(), require_real);
    return WithAux<Tensors>{jacobian_blocks(call, mode, function), call.take_aux()};
  };
}

JacobianMode mode_named(std::string_view name) {
  if (name == "auto") return JacobianMode::cheaper;
  if (name == "forward") return JacobianMode::forward;
  if (name == "reverse") return JacobianMode::reverse;
  fail<ValueError>("jacobian", "the mode is \"", name, "\", not one of auto, forward and reverse");
}

ScalarFunction over_list(UnaryFunction f) {
  return [f = std::move(f)](const Tensors& x) { return f(x[0]); };
}

UnaryFunction over_tensor(Function f) {
  return [f = std::move(f)](const Tensor& x) { return f({x})[0]; };
}

Function giving_list(ScalarFunction f) {
  return [f = std::move(f)](const Tensors& x) { return Tensors{f(x)}; };
}

}  // namespace

FunctionWithAux grad(ScalarFunctionWithAux f, const GradOptions& options) {
  return gradient_function(std::move(f), options.argnums, "grad");
}

Function grad(ScalarFunction f, const GradOptions& options) {
  return without_aux(grad(with_no_aux(std::move(f)), options));
}

std::function<WithAux<ValueAndGrad>(const Tensors&)> value_and_grad(ScalarFunctionWithAux f,
                                                                    const GradOptions& options) {
  return [f = std::move(f), options](const Tensors& arguments) {
    return differentiate(f, arguments, options.argnums, "value_and_grad");
  };
}

std::function<ValueAndGrad(const Tensors&)> value_and_grad(ScalarFunction f,
                                                           const GradOptions& options) {
  return without_aux(value_and_grad(with_no_aux(std::move(f)), options));
}

FunctionWithAux jacobian(FunctionWithAux f, const JacobianOptions& options) {
  return jacobian_function(std::move(f), options.argnums, mode_named(options.mode), "jacobian");
}

Function jacobian(Function f, const JacobianOptions& options) {
  return without_aux(jacobian(with_no_aux(std::move(f)), options));
}

Function hessian(ScalarFunction f, const GradOptions& options) {
  return without_aux(
      jacobian_function(gradient_function(with_no_aux(std::move(f)), options.argnums, "hessian"),
                        options.argnums, JacobianMode::reverse, "hessian"));
}

// A Hessian is symmetric, so the gradient's pullback multiplies by it, and needs no forward rules.
Tensors hvp(const ScalarFunction& f, const Tensors& primals, const Tensors& tangents) {
  const FunctionWithAux gradient =
      gradient_function(with_no_aux(f), detail::iota(std::ssize(primals)), "hvp");
  return MarkedCall(gradient, primals, "hvp").pull_back(tangents, /*is_last=*/true);
}

UnaryFunction grad(UnaryFunction f) { return over_tensor(grad(over_list(std::move(f)))); }
UnaryFunction hessian(UnaryFunction f) { return over_tensor(hessian(over_list(std::move(f)))); }

UnaryFunction jacobian(UnaryFunction f, const JacobianOptions& options) {
  return over_tensor(jacobian(giving_list(over_list(std::move(f))), options));
}

UnaryFunction vmap(UnaryFunction f, const VmapOptions& options) {
  return over_tensor(vmap(giving_list(over_list(std::move(f))), options));
}

UnaryFunction checkpoint(UnaryFunction f) {
  return over_tensor(checkpoint(giving_list(over_list(std::move(f)))));
}

}  // namespace plait
