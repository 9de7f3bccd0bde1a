// Choosing among integers, orders and classes.

#include "plait/indexing.hpp"
#include "plait/reduction.hpp"
#include "plait/sorting.hpp"
#include "random/draw.hpp"

namespace plait::random {

using namespace detail;

namespace {

/// The top word of a 128-bit fraction times the range, which is within 2^-64 of uniform.
Value integer_in_range(const Block& block, Value from, Value to, Value result) {
  const Value range = convert(convert(to, int64) - from, uint64);
  const Value upper = join_words(block[0], block[1]);
  const Value middle = upper * range;
  const Value carry = middle + multiply_high(join_words(block[2], block[3]), range) < middle;
  return cast(convert(multiply_high(upper, range) + carry, int64) + from, result.dtype());
}

Values sort_keys(const Block& block) {
  return {join_words(block[0], block[1]), join_words(block[2], block[3])};
}

Values gumbel_block(const Block& block, Value to) {
  Values numbers = open_uniforms(block, to.dtype());
  // The finest uniforms make the largest noise, which is what lets a rare class win.
  for (Value& u : numbers) u = -log(-log1p(-u));
  return numbers;
}

}  // namespace

Tensor integers(std::int64_t low, std::int64_t high, const DrawOptions& options) {
  static const Sampler sampler = Sampler::of<integer_in_range>("integers");
  const Draw request = resolve(options, {}, Outcome::integers, "integers");
  if (low >= high) fail<ValueError>("integers", "there are none from ", low, " up to ", high);
  for (const std::int64_t end : {low, high - 1}) check_fits(end, request.dtype, "integers");
  return sampler.draw_slabs(request, 1, {low, high, request.dtype});
}

Tensor permutation(std::int64_t x, const DrawOptions& options) {
  static const Sampler sampler = Sampler::of<sort_keys>("permutation");
  const Draw request = resolve(options, {}, Outcome::integers, "permutation");
  const Shape shape = joined(request.shape, {x});
  check_shape(shape, "permutation");
  if (x > 0) check_fits(x - 1, request.dtype, "permutation");
  return argsort(sampler.draw_slabs(request.with(shape, uint64), 2, {}))
      .astype(request.dtype, {.copy = false});
}

Tensor permutation(const Tensor& x, int axis, const DrawOptions& options) {
  axis = normalize_axis(axis, x.ndim(), "permutation");
  const Tensor order =
      permutation(x.shape(axis),
                  {options.shape, int64, options.device.value_or(x.device()), options.generator});
  return take(x, order, {.axis = axis}).astype(options.dtype.value_or(x.dtype()), {.copy = false});
}

Tensor permutation(const Tensor& x, const DrawOptions& options) {
  return permutation(x, 0, options);
}

Tensor categorical(const Tensor& logits, const DrawOptions& options) {
  // The largest logit after adding Gumbel noise is a draw from their softmax.
  static const Sampler gumbel = Sampler::of<gumbel_block>("categorical");
  static const Formula perturbed("categorical", [](Value logit, Value peak, Value noise) {
    return convert(logit, noise.dtype()) - peak + noise;
  });
  static const Formula finish("categorical", [](Value winner, Value peak, Value to) {
    return count_or_mark(where(isnan(peak) | isinf(peak), -1, winner), to.dtype());
  });
  if (logits.ndim() == 0 || logits.shape(-1) == 0) {
    fail<ValueError>("categorical", "the logits are ", logits.shape(), ", with no class to draw");
  }
  const Draw request = resolve(options, {{logits, 1}}, Outcome::integers, "categorical");
  check_fits(logits.shape(-1) - 1, request.dtype, "categorical");
  const Shape shape = joined(request.shape, {logits.shape(-1)});
  check_shape(shape, "categorical");
  const DType dtype = logits.dtype() == float64 ? float64 : float32;
  const Tensor noise =
      gumbel.draw_slabs(request.with(shape, dtype), 16 / dtype.itemsize(), {dtype});
  const Tensor peak = max(logits.detach(), {.axis = -1, .keepdims = true});
  const Tensor winners = argmax(perturbed(logits.detach(), peak, noise), {.axis = -1});
  return finish(winners, peak[{ellipsis, 0}], request.dtype);
}

}  // namespace plait::random
