// An activation of one tensor times another.

#include "dispatch/trace.hpp"
#include "ir/differentiate.hpp"
#include "nn/activations.hpp"
#include "nn/checks.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "transforms/fused.hpp"

namespace plait::nn {

using namespace detail;

namespace {

template <activation::Function activate>
struct Gate {
  static constexpr const char* function = "gated";

  static Value apply(Value gate, Value up) {
    return activate(convert(gate, common_type({gate, up}))) * up;
  }
};

/// The usual gate, whose gradients take half the steps when they are written out. The derivative is
/// bounded and comes first, so its products need no guard against overflow.
Tensor gated_silu(const Tensor& gate, const Tensor& up) {
  static const Formula gradients("gated", [](Value x, Value y, Value cotangent) {
    const Value s = sigmoid(x);
    const Value activated = activation::floored(x) * s;
    const Value slope = mul_add(1 - s, minimum(activated, activation::saturated), s);
    return Values{slope * y * cotangent, activated * cotangent};
  });
  const auto composition = [](const Tensors& inputs) {
    return Tensors{activation::formula_named<Gate>("silu")(inputs[0], inputs[1])};
  };
  const auto backward = [](const Tensors& inputs, const Tensors& /*outputs*/,
                           const Tensors& cotangents, const Flags& /*wanted*/) {
    return gradients.bind(inputs[0], inputs[1], cotangents[0]).run_all();
  };
  return detail::Fused{"gated", composition, composition, backward}({gate, up})[0];
}

/// The call, which refers to `gate` and `up`.
MapCall bind_swiglu(const Tensor& gate, const Tensor& up, ClampedSwigluOptions options) {
  static const Formula formula("clamped_swiglu", [](Value x, Value y, Value alpha, Value limit) {
    const Value bound = convert(limit, common_type({x, y}));
    // As in `activation::saturating`: there the result is flat at 0.
    const Value g = minimum(where(x * alpha < -activation::saturated, stop_gradient(x), x), bound);
    const Value u = maximum(minimum(y, bound), -bound);
    // The floor keeps -∞ from meeting a sigmoid of 0.
    return maximum(g, finfo(compute_type(g.dtype())).min) * sigmoid(g * alpha) * (u + 1);
  });
  return formula.bind(gate, up, options.alpha, options.limit);
}

void check_limit(double limit, const char* function) {
  if (!(limit >= 0)) fail<ValueError>(function, "limit is ", limit, " but must be at least 0");
}

/// Runs the formula's own derivative with both outputs in one buffer. Through the tape, each would
/// be spread over zeros and the two then added.
Tensor interleaved_gradient(const Tensor& x, const Tensor& cotangent,
                            ClampedSwigluOptions options) {
  Tensors sources = unstack(x, {.axis = -1});
  MapCall call{bind_swiglu(sources[0], sources[1], options).map, {}};
  sources.push_back(cotangent);
  const Derivative& derivative =
      *reverse_derivative(*call.map.program, Flags(1, true), Flags(2, true));
  call.map.program = derivative.program;
  for (const std::size_t source : derivative.sources) call.inputs.push_back(&sources[source]);
  Tensor gradient = allocate(x.shape(), x.dtype(), x.device(), call.map.function());
  call.run_into(unstack(gradient, {.axis = -1}));
  return gradient;
}

}  // namespace

Tensor gated(const Tensor& gate, const Tensor& up, GatedOptions options) {
  require_floating(gate, "gate", "gated");
  require_floating(up, "up", "gated");
  // `fuse` differentiates what it traces, so a trace must hold the formula itself.
  if (options.activation == "silu" && is_tracked({&gate, &up}) && !Trace::is_fusing() &&
      gate.shape() == up.shape() && gate.dtype() == up.dtype()) {
    return gated_silu(gate, up);
  }
  return activation::formula_named<Gate>(options.activation)(gate, up);
}

Tensor clamped_swiglu(const Tensor& gate, const Tensor& up, ClampedSwigluOptions options) {
  constexpr const char* function = "clamped_swiglu";
  require_floating(gate, "gate", function);
  require_floating(up, "up", function);
  check_limit(options.limit, function);
  return bind_swiglu(gate, up, options).run();
}

Tensor clamped_swiglu_interleaved(const Tensor& x, ClampedSwigluOptions options) {
  constexpr const char* function = "clamped_swiglu_interleaved";
  require_floating(x, "x", function);
  check_limit(options.limit, function);
  if (x.ndim() == 0 || x.shape(-1) != 2) {
    fail<ValueError>(function, "x is ", x.shape(), " but must be [..., n, 2]");
  }
  const auto composition = [options](const Tensors& inputs) {
    const Tensors halves = unstack(inputs[0], {.axis = -1});
    return Tensors{bind_swiglu(halves[0], halves[1], options).run()};
  };
  const auto backward = [options](const Tensors& inputs, const Tensors& /*outputs*/,
                                  const Tensors& cotangents, const Flags& /*wanted*/) {
    return Tensors{interleaved_gradient(inputs[0], cotangents[0], options)};
  };
  return detail::Fused{function, composition, composition, backward}({x})[0];
}

}  // namespace plait::nn
