// Choosing among integers, orders and classes.

#include <bit>

#include "ops/indexing/selection.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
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

/// A vector of distinct integers below n, in a random order.
Tensor distinct_integers(std::int64_t n, const Draw& request) {
  const std::int64_t count = element_count(request.shape);
  const std::int64_t tries = 2 * count + 64;
  if (tries > n / 32) return permutation(n, request.with({}, int64).options())[slice(0, count)];
  // The first of many draws that repeat none before them. There are too few less than once in 2⁹⁶.
  const Tensor drawn = integers(0, n, request.with({tries}, int64).options());
  const Tensor order = argsort(drawn);
  const Tensor repeats =
      put_along_axis(zeros_like(drawn, {bool_}), order[slice(1)], diff(take(drawn, order)) == 0, 0);
  return take(drawn, argsort(repeats)[slice(0, count)]);
}

Tensor weighted_integers(const Tensor& p, bool replace, const Draw& request) {
  const Tensor shares = p.detach().astype(request.wide());
  const double tolerance = std::sqrt(finfo(inexact_type(p.dtype())).eps);
  require_all((shares >= 0).all() & (abs(shares.sum() - 1) <= tolerance),
              "choice: p must have no negative share, and sum to 1");
  const Tensor logits = log(shares);
  if (replace) return categorical(logits, request.with(request.shape, int64).options());
  const std::int64_t count = element_count(request.shape);
  require_all(count_nonzero(shares) >= count,
              "choice: p has fewer shares above 0 than there are draws");
  // The largest logits after adding Gumbel noise are draws without replacement.
  return topk(logits - log(exponential(request.widened(p.shape()).options())), count).indices;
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

Tensor choice(std::int64_t a, const ChoiceOptions& options) {
  constexpr const char* function = "choice";
  const std::optional<Tensor>& p = options.p;
  const Draw request =
      resolve({options.shape, options.dtype, p && !options.device ? p->device() : options.device,
               options.generator},
              {}, Outcome::integers, function);
  const std::int64_t count = element_count(request.shape);
  if (a < (options.replace ? std::min<std::int64_t>(count, 1) : count)) {
    fail<ValueError>(function, "cannot draw ", count, " of ", a, " entries",
                     options.replace ? "" : " without replacement");
  }
  if (p && p->shape() != Shape{a})
    fail<ValueError>(function, "p is ", p->shape(), " but must be [", a, ']');
  if (count == 0) return empty(request.shape, {request.dtype, request.device});
  check_fits(a - 1, request.dtype, function);
  if (!p && options.replace) return integers(0, a, request.options());
  const Tensor drawn =
      p ? weighted_integers(*p, options.replace, request) : distinct_integers(a, request);
  return drawn.reshape(request.shape).astype(request.dtype);
}

Tensor choice(const Tensor& a, const ChoiceOptions& options) {
  const int axis = normalize_axis(options.axis, a.ndim(), "choice");
  ChoiceOptions of_positions = options;
  of_positions.dtype = int64;
  of_positions.device = options.device.value_or(a.device());
  return take(a, choice(a.shape(axis), of_positions), {axis})
      .astype(options.dtype.value_or(a.dtype()), {.copy = false});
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
