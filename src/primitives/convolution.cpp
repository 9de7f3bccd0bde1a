#include "primitives/convolution.hpp"

#include "primitives/backend.hpp"

namespace plait::detail {

void Convolution::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  const Shape& x = inputs[0]->shape;
  output.shape = {x[batch], x[group], inputs[1]->shape[1], sizes[0], sizes[1], sizes[2]};
  output.dtype = dtype;
  // Kernels keep places in 32 bits.
  for (const std::int64_t size : reach(*inputs[1])) {
    if (size >> 30 != 0)
      fail<ValueError>(function(), "an axis of ", size, " places is over the limit of 2^30");
  }
}

void Convolution::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  if (inputs[0]->count() == 0 || inputs[1]->count() == 0) {
    backend.fill(*outputs[0], 0, function());
  } else {
    backend.convolve(*this, *inputs[0], *inputs[1], *outputs[0]);
  }
}

Convolution::Triple Convolution::reach(const Layout& weight) const {
  Triple result{};
  for (int i = 0; i < 3; ++i) {
    result[i] = std::max<std::int64_t>(
        (sizes[i] - 1) * stride[i] + (weight.shape[space + i] - 1) * dilation[i] + 1, 0);
  }
  return result;
}

Array Convolution::padded(Backend& backend, const Array& x, const Layout& weight, DType as) const {
  const Triple extent = reach(weight);
  Array result = Array::allocate(
      backend, joined(sublist(x.shape, 0, space), {extent[0], extent[1], extent[2]}), as,
      function());
  Layout from = x.layout();
  Layout to = result.layout();
  for (int i = 0; i < 3; ++i) {
    const std::int64_t first = std::max<std::int64_t>(padding[i], 0);
    const std::int64_t length =
        std::max<std::int64_t>(std::min(extent[i], x.shape[space + i] + padding[i]) - first, 0);
    from = from.sliced(space + i, first - padding[i], length);
    to = to.sliced(space + i, first, length);
  }
  if (to.shape != result.shape) backend.fill(result, 0, function());
  backend.copy(x.with_layout(from), result.with_layout(to), function());
  return result;
}

}  // namespace plait::detail
