#include "sparse/pattern.hpp"

#include <limits>

#include "ops/kit/formula.hpp"
#include "plait/manipulation.hpp"

namespace plait::detail {
namespace {

constexpr int mask_bits = 4;

/// For each place in a group of `size` neighbours, a view [out, groups, 1] of the elements there.
Tensors places_of(const Tensor& matrix, std::int64_t size) {
  return split(matrix.reshape({matrix.shape(0), matrix.shape(1) / size, size}), size, {.axis = -1});
}

Tensor count_to(std::int64_t count, DType dtype, const Tensor& beside) {
  return arange(count, {dtype, beside.device()});
}

/// An integer that orders magnitudes, with every NaN above them all.
Value rank_of(const Value& x) {
  const Value magnitude = abs(convert(x, float32));
  return where(isnan(magnitude), std::numeric_limits<std::int32_t>::max(),
               bitcast(magnitude, int32));
}

Value mask_of_largest(Value a, Value b, Value c, Value d) {
  const std::array ranks{rank_of(a), rank_of(b), rank_of(c), rank_of(d)};
  Value mask = constant_like(ranks[0], 0);
  for (int i = 0; i < run_length; ++i) {
    Value ahead = constant_like(mask, 0);
    for (int j = 0; j < run_length; ++j) {
      if (j != i) ahead = ahead + (j < i ? ranks[i] <= ranks[j] : ranks[i] < ranks[j]);
    }
    mask = where(ahead < 2, mask + (1 << i), mask);
  }
  return cast(mask, uint8);
}

}  // namespace

Tensor masks_of_largest(const Tensor& dense) {
  static const Formula formula("prune_2_4", mask_of_largest);
  const Tensors places = places_of(dense.detach(), run_length);
  return squeeze(formula(places[0], places[1], places[2], places[3]), -1);
}

Tensor pack_masks(const Tensor& masks) {
  static const Formula shifted(
      "Sparse24", [](Value mask, Value run) { return convert(mask, uint32) << (run * mask_bits); });
  const std::int64_t words = ceil_div(masks.shape(1), runs_per_word);
  const std::int64_t missing = words * runs_per_word - masks.shape(1);
  const Tensor whole = missing == 0 ? masks : pad(masks, {{0, 0}, {0, missing}});
  return shifted
      .bind(whole.reshape({masks.shape(0), words, runs_per_word}),
            count_to(runs_per_word, uint32, masks))
      .reduce(Combine::add, AxisSet(-1, 3, "Sparse24"), false);
}

Tensor unpack_masks(const Tensor& metadata, std::int64_t first, std::int64_t count) {
  static const Formula nibble("Sparse24", [](Value word, Value run) {
    return cast((word >> (run * mask_bits)) & 15, uint8);
  });
  const Tensor words = narrow(metadata, 1, first / runs_per_word, ceil_div(count, runs_per_word));
  const Tensor masks = nibble(expand_dims(words, -1), count_to(runs_per_word, uint32, metadata));
  return narrow(masks.flatten(1), 1, 0, count);
}

Tensor compress(const Tensor& dense, const Tensor& masks) {
  static const Formula kept(
      "Sparse24", [](Value a, Value b, Value c, Value d, Value mask, Value slot) {
        const auto keeps = [&](int place) { return (mask & (1 << place)) != 0; };
        const Value first = where(keeps(0), a, where(keeps(1), b, c));
        const Value second = where(keeps(3), d, where(keeps(2), c, b));
        return where(slot == 0, first, second);
      });
  const Tensors places = places_of(dense, run_length);
  return kept(places[0], places[1], places[2], places[3], expand_dims(masks, -1),
              count_to(2, uint8, dense))
      .flatten(1);
}

Tensor expand(const Tensor& values, const Tensor& masks) {
  static const Formula element("Sparse24", [](Value first, Value second, Value mask, Value place) {
    const Value from_here = mask >> place;
    // Bits above this one mean that the second value is still to come.
    return where((from_here & 1) == 0, 0, where(from_here == 1, second, first));
  });
  const Tensors pair = places_of(values, 2);
  return element(pair[0], pair[1], expand_dims(masks, -1), count_to(run_length, uint8, values))
      .flatten(1);
}

}  // namespace plait::detail
