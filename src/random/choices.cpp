// Choosing among integers, orders and classes.

#include <bit>

#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/reduction.hpp"
#include "plait/scan.hpp"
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

/// The largest logit after adding Gumbel noise is a draw from their softmax.
Tensor classes_by_noise(const Tensor& logits, const Tensor& peak, const Draw& request) {
  static const Sampler gumbel = Sampler::of<gumbel_block>("categorical");
  static const Formula perturbed("categorical", [](Value logit, Value largest, Value noise) {
    return convert(logit, noise.dtype()) - largest + noise;
  });
  const Shape shape = joined(request.shape, {logits.shape(-1)});
  const DType dtype = logits.dtype() == float64 ? float64 : float32;
  const Tensor noise =
      gumbel.draw_slabs(request.with(shape, dtype), 16 / dtype.itemsize(), {dtype});
  return argmax(perturbed(logits, peak, noise), {.axis = -1});
}

Value integer_below(const Block& block, Value total) {
  return integer_in_range(block, 0, total, total);
}

/// Draws by a binary search in the running totals of the weights. Those are integers, whose sums
/// are exact on every device.
Tensor classes_by_inversion(const Tensor& logits, const Tensor& peak, const Draw& request) {
  static const Sampler sampler = Sampler::of<integer_below>("categorical");
  static const Formula weight("categorical", [](Value logit, Value largest, Value scale) {
    return cast(exp(widen(to_inexact(logit)) - largest) * scale, int64);
  });
  static const Formula probe("categorical", [](Value start, Value known, Value step, Value count) {
    return start + minimum(known + step, count) - 1;
  });
  static const Formula advance("categorical",
                               [](Value known, Value step, Value total, Value target) {
                                 return where(total <= target, known + step, known);
                               });
  const std::int64_t classes = logits.shape(-1);
  const std::int64_t scale = std::int64_t{1} << (62 - std::bit_width<std::uint64_t>(classes));
  const Tensor totals = cumulative_sum(weight(logits, peak, scale), {.axis = -1});
  const Tensor targets =
      sampler.draw_each(request.with(request.shape, int64), {totals[{ellipsis, -1}]});
  const Tensor starts = arange(0, totals.size(), classes, {.device = request.device})
                            .reshape(sublist(totals.shape(), 0, -1));
  Tensor known = zeros_like(targets);
  for (std::uint64_t step = std::bit_floor<std::uint64_t>(classes); step > 0; step /= 2) {
    known =
        advance(known, step, take(totals.flatten(), probe(starts, known, step, classes)), targets);
  }
  return known;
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
  constexpr std::int64_t least_inverted_noise = 1 << 20;
  static const Formula finish("categorical", [](Value winner, Value peak, Value to) {
    return count_or_mark(where(isnan(peak) | isinf(peak), -1, winner), to.dtype());
  });
  if (logits.ndim() == 0 || logits.shape(-1) == 0) {
    fail<ValueError>("categorical", "the logits are ", logits.shape(), ", with no class to draw");
  }
  const Draw request = resolve(options, {{logits, 1}}, Outcome::integers, "categorical");
  check_fits(logits.shape(-1) - 1, request.dtype, "categorical");
  const Tensor given = logits.detach();
  const Tensor peak = max(given, {.axis = -1, .keepdims = true});
  // Noise takes a number for each class of each draw, which is waste where many draws share a row.
  const std::int64_t draws = element_count(request.shape);
  const bool inverts = draws > 4 * peak.size() && draws > least_inverted_noise / logits.shape(-1);
  const Tensor winners = (inverts ? classes_by_inversion : classes_by_noise)(given, peak, request);
  return finish(winners, peak[{ellipsis, 0}], request.dtype);
}

}  // namespace plait::random
