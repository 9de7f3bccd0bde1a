// `clip_grad_norm`, with a norm whose squares neither overflow nor underflow.

#include <algorithm>
#include <cmath>

#include "ops/kit/map_batch.hpp"
#include "optim/state.hpp"
#include "plait/creation.hpp"
#include "plait/operators.hpp"
#include "plait/optim.hpp"
#include "primitives/backend.hpp"

namespace plait::optim {

using namespace detail;

namespace {

constexpr const char* clip_name = "clip_grad_norm";

/// A norm as `root / scale`, where the scale is a power of two. It is 1 for ordinary gradients.
struct ScaledNorm {
  Tensor root;
  Tensor scale;
};

/// A power of two that brings `size` to where squares of `dtype` can be summed.
Value scale_for(const Value& size, DType dtype) {
  const int limit = dtype == float32 ? 40 : 400;
  const int shift = dtype == float32 ? 88 : 624;
  return where(
      size > std::ldexp(1.0, limit), std::ldexp(1.0, -shift),
      where(size < std::ldexp(1.0, -limit), std::ldexp(1.0, shift), constant_like(size, 1)));
}

/// The sum or the maximum of `term(g, factor)` over the elements of all gradients.
Tensor combine_over(const Tensors& gradients, const Formula& term, const Parameter& factor,
                    Combine combine) {
  Tensor total;
  for (const Tensor& g : gradients) {
    const Parameter own = factor.tensor.defined() ? factor.tensor.to_device(g.device()) : factor;
    const Tensor part = term.bind(g, own)
                            .reduce(combine, AxisSet({}, g.ndim(), clip_name), false)
                            .to_device(gradients[0].device());
    total = !total.defined() ? part : combine == Combine::add ? total + part : maximum(total, part);
  }
  return total;
}

/// One pass, where `float64` can hold the square of any element.
ScaledNorm norm_through_float64(const Tensors& gradients) {
  static const Formula square(clip_name, [](Value g, Value /*factor*/) {
    const Value wide = convert(g, g.dtype().is_complex() ? complex128 : float64);
    return real(wide * conj(wide));
  });
  static const Formula narrowed(clip_name, [](Value total) {
    const Value scale = scale_for(sqrt(total), float32);
    return Values{cast(sqrt(total) * scale, float32), cast(scale, float32)};
  });
  const Tensors both =
      narrowed.bind(combine_over(gradients, square, Scalar(1), Combine::add)).run_all();
  return {both[0], both[1]};
}

/// A pass for the largest element, and one for the scaled squares.
ScaledNorm norm_by_scaling(const Tensors& gradients) {
  static const Formula size(clip_name, [](Value g, Value /*factor*/) {
    return maximum(abs(real(widen(g))), abs(imag(widen(g))));
  });
  static const Formula choose(clip_name, [](Value peak) { return scale_for(peak, peak.dtype()); });
  static const Formula square(clip_name, [](Value g, Value scale) {
    const Value scaled = g * scale;
    return real(scaled * conj(scaled));
  });
  const Tensor scale = choose(combine_over(gradients, size, Scalar(1), Combine::maximum));
  return {sqrt(combine_over(gradients, square, scale, Combine::add)), scale};
}

}  // namespace

Tensor clip_grad_norm(const std::vector<Tensor>& params, double max_norm) {
  // The two factors stay apart, since their product may underflow.
  static const Formula norm_and_factors(clip_name, [](Value root, Value scale, Value limit) {
    const Value norm = root / scale;
    const Value fits = norm <= limit;
    return Values{norm, where(fits, 1, scale), where(fits, 1, limit / root)};
  });
  static const Formula scaled(clip_name, [](Value g, Value first, Value second) {
    return cast(g * first * second, g.dtype());
  });
  if (!(max_norm >= 0)) fail<ValueError>(clip_name, "max_norm is ", max_norm);
  require_leaves(params, clip_name);
  const auto scope = no_grad();
  Tensors gradients;
  for (const Tensor& parameter : params) {
    if (const std::optional<Tensor> g = parameter.grad(); g && g->size() > 0)
      gradients.push_back(*g);
  }
  if (gradients.empty())
    return zeros({}, {.device = params.empty() ? Device() : params[0].device()});

  const bool has_room = std::ranges::all_of(gradients, [](const Tensor& g) {
    return real_type(g.dtype()) != float64 && widest_float(g.device()) == float64;
  });
  const auto [root, scale] = (has_room ? norm_through_float64 : norm_by_scaling)(gradients);
  const Tensors found = norm_and_factors.bind(root, scale, max_norm).run_all();
  std::vector<std::array<Tensor, 2>> factors;
  MapBatch batch;
  for (const Tensor& g : gradients) {
    auto own = std::ranges::find(factors, g.device(), [](const auto& x) { return x[0].device(); });
    if (own == factors.end())
      own = factors.insert(own, {found[1].to_device(g.device()), found[2].to_device(g.device())});
    batch.add(scaled.bind(g, (*own)[0], (*own)[1]), {&g, 1});
  }
  batch.run();
  return found[0];
}

}  // namespace plait::optim
