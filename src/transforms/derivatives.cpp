// Gradients, Jacobians and Hessians as functions, all by reverse mode.

#include "plait/creation.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/transforms.hpp"
#include "transforms/marked_call.hpp"

namespace plait {

using detail::fail;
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
MarkedCall call_varying(const Function& f, const Tensors& arguments, const Dims& positions,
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

ValueAndGrad differentiate(const ScalarFunction& f, const Tensors& arguments, const Dims& argnums,
                           const char* function) {
  const MarkedCall call = call_varying([&](const Tensors& x) { return Tensors{f(x)}; }, arguments,
                                       positions_in(arguments, argnums, function), function);
  const Tensor& value = call.outputs()[0];
  if (value.size() != 1 || !value.dtype().is_floating()) {
    fail<ValueError>(function, "the function returned ", value.dtype(), ' ', value.shape(),
                     ", which is not one real number; use vjp or jacobian");
  }
  return {value, call.pull_back({ones_like(value)}, /*is_last=*/true)};
}

Tensors jacobian_blocks(const Function& f, const Tensors& arguments, const Dims& argnums,
                        const char* function) {
  const auto require_real = [&](const Tensor& x) {
    if (!x.dtype().is_floating()) fail<TypeError>(function, "not defined for ", x.dtype());
  };
  const Dims positions = positions_in(arguments, argnums, function);
  for (const std::int64_t position : positions) require_real(arguments[position]);
  const MarkedCall call = call_varying(f, arguments, positions, function);
  Tensors silent;
  for (const Tensor& output : call.outputs()) silent.push_back(zeros_like(output));
  std::ranges::for_each(silent, require_real);

  Tensors blocks;
  for (std::size_t which = 0; which < silent.size(); ++which) {
    std::vector<Tensors> rows(positions.size());
    Tensors cotangents = silent;
    for (std::int64_t element = 0; element < silent[which].size(); ++element) {
      cotangents[which] = zeros_like(silent[which]);
      cotangents[which].flatten().set(element, 1);
      const Tensors gradients = call.pull_back(cotangents);
      for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(gradients[i]);
    }
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const Tensor& x = arguments[positions[i]];
      const Shape shape = detail::joined(silent[which].shape(), x.shape());
      blocks.push_back(rows[i].empty() ? zeros(shape, {x.dtype(), x.device()})
                                       : stack(rows[i]).reshape(shape));
    }
  }
  return blocks;
}

Function gradient_function(ScalarFunction f, const Dims& argnums, const char* function) {
  return [f = std::move(f), argnums, function](const Tensors& arguments) {
    return differentiate(f, arguments, argnums, function).grad;
  };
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

Function grad(ScalarFunction f, const GradOptions& options) {
  return gradient_function(std::move(f), options.argnums, "grad");
}

std::function<ValueAndGrad(const Tensors&)> value_and_grad(ScalarFunction f,
                                                           const GradOptions& options) {
  return [f = std::move(f), options](const Tensors& arguments) {
    return differentiate(f, arguments, options.argnums, "value_and_grad");
  };
}

Function jacobian(Function f, const GradOptions& options) {
  return [f = std::move(f), options](const Tensors& arguments) {
    return jacobian_blocks(f, arguments, options.argnums, "jacobian");
  };
}

Function hessian(ScalarFunction f, const GradOptions& options) {
  return [gradient = gradient_function(std::move(f), options.argnums, "hessian"),
          options](const Tensors& arguments) {
    return jacobian_blocks(gradient, arguments, options.argnums, "hessian");
  };
}

// A Hessian is symmetric, so the gradient's pullback multiplies by it, and needs no forward rules.
Tensors hvp(const ScalarFunction& f, const Tensors& primals, const Tensors& tangents) {
  const Function gradient = gradient_function(f, detail::iota(std::ssize(primals)), "hvp");
  return MarkedCall(gradient, primals, "hvp").pull_back(tangents, /*is_last=*/true);
}

UnaryFunction grad(UnaryFunction f) { return over_tensor(grad(over_list(std::move(f)))); }
UnaryFunction hessian(UnaryFunction f) { return over_tensor(hessian(over_list(std::move(f)))); }

UnaryFunction jacobian(UnaryFunction f) {
  return over_tensor(jacobian(giving_list(over_list(std::move(f)))));
}

UnaryFunction checkpoint(UnaryFunction f) {
  return over_tensor(checkpoint(giving_list(over_list(std::move(f)))));
}

}  // namespace plait
