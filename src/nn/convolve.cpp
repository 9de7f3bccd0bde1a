#include "nn/convolve.hpp"

#include <numeric>

#include "dispatch/dispatch.hpp"
#include "ops/kit/gradient_type.hpp"
#include "ops/kit/rules.hpp"
#include "plait/creation.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"

namespace plait::detail {
namespace {

using enum Convolution::Axis;

Convolution::Triple space_of(const Shape& shape) {
  return {shape[space], shape[space + 1], shape[space + 2]};
}

/// The weight's gradient is a convolution too, in which the batch takes the place of the channels,
/// and the cotangent that of the taps.
Tensor weight_gradient(Convolution convolution, const Tensor& x, const Tensor& gradient,
                       const Shape& shape) {
  std::swap(convolution.stride, convolution.dilation);
  convolution.sizes = space_of(shape);
  const Dims rotated{group, channel, batch, space, space + 1, space + 2};
  return permute_dims(
      convolve(convolution, transpose(x, batch, channel), permute_dims(gradient, rotated)),
      rotated);
}

const struct ConvolutionRules final : Rules {
  void save(Node& node) const override { save_factors(node); }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    Convolution convolution = node.primitive<Convolution>();
    const Tensor cotangent = cotangents[0].astype(node.input_spec(0).dtype, {.copy = false});
    Tensors result(2);
    if (wanted[0]) {
      convolution.dtype = gradient_spec(node, 0).dtype;
      result[0] = convolve_transposed(convolution, cotangent, node.input(1),
                                      space_of(node.input_spec(0).shape));
    }
    if (wanted[1]) {
      convolution.dtype = gradient_spec(node, 1).dtype;
      result[1] = weight_gradient(convolution, node.input(0), cotangent, node.input_spec(1).shape);
    }
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return {product_tangent(node, tangents, [&](const Tensor& x, const Tensor& weight) {
      return convolve(node.primitive<Convolution>(), x, weight);
    })};
  }
} convolution_rules;

/// Along one axis, the places of x that are `phase` modulo the stride meet only some of the taps.
/// On those the transpose is a convolution of stride 1, which multiplies no inserted zeros.
struct Phase {
  Slice places;
  Slice taps;
  std::int64_t size, dilation, padding;
};

std::vector<Phase> phases_along(const Convolution& convolution, int axis, std::int64_t size,
                                std::int64_t taps) {
  const std::int64_t stride = convolution.stride[axis];
  const std::int64_t dilation = convolution.dilation[axis];
  const std::int64_t period = stride / std::gcd(stride, dilation);
  std::vector<Phase> phases;
  for (std::int64_t last = taps - 1; last >= std::max<std::int64_t>(taps - period, 0); --last) {
    const std::int64_t reach = last * dilation - convolution.padding[axis];
    const std::int64_t phase = (reach % stride + stride) % stride;
    if (phase >= size) continue;
    phases.push_back({slice(phase, none, stride), slice(last, none, -period),
                      ceil_div(size - phase, stride), dilation * period / stride,
                      (reach - phase) / stride});
  }
  return phases;
}

}  // namespace

Tensor convolve(const Convolution& convolution, const Tensor& x, const Tensor& weight) {
  return dispatch(convolution, convolution_rules, {&x, &weight});
}

Tensor convolve_transposed(const Convolution& convolution, const Tensor& y, const Tensor& weight,
                           const Convolution::Triple& sizes) {
  std::array<std::vector<Phase>, 3> phases;
  for (int i = 0; i < 3; ++i)
    phases[i] = phases_along(convolution, i, sizes[i], weight.shape(space + i));
  const Tensor turned = transpose(weight, 1, 2);
  const auto convolve_phase = [&](const Phase& a, const Phase& b, const Phase& c) {
    Convolution part(convolution.function(), convolution.dtype);
    part.dilation = {a.dilation, b.dilation, c.dilation};
    part.padding = {a.padding, b.padding, c.padding};
    part.sizes = {a.size, b.size, c.size};
    return convolve(part, y, turned[{ellipsis, a.taps, b.taps, c.taps}]);
  };
  const bool is_one_phase = convolution.stride == Convolution::Triple{1, 1, 1} &&
                            std::ranges::none_of(phases, &std::vector<Phase>::empty);
  if (is_one_phase) return convolve_phase(phases[0][0], phases[1][0], phases[2][0]);

  Tensor x = zeros({y.shape(batch), y.shape(group), turned.shape(1), sizes[0], sizes[1], sizes[2]},
                   {convolution.dtype, y.device()});
  for (const Phase& a : phases[0]) {
    for (const Phase& b : phases[1]) {
      for (const Phase& c : phases[2])
        x.set({ellipsis, a.places, b.places, c.places}, convolve_phase(a, b, c));
    }
  }
  return x;
}

}  // namespace plait::detail
