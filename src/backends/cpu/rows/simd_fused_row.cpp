// The fused row kernel's loops: one pass of RMSNorm, LayerNorm, their gradients or the three-pass
// safe softmax.

#include "backends/cpu/rows/simd_fused_row.hpp"

#include "core/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/rows/simd_fused_row.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/simd/simd_exp-inl.hpp"
#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::size_t;
using Row = FusedRowOperands::Row;
using V = Vec<float>;
using Totals = std::array<float, most_row_reductions>;

/// Calls `use` with the row's typed elements.
template <bool has_narrow_floats, class Use>
HWY_INLINE auto with_elements(Row row, const Use& use) {
  if constexpr (has_narrow_floats) {
    if (row.dtype == bfloat16) return use(reinterpret_cast<BFloat16*>(row.data));
    if (row.dtype == float16) return use(reinterpret_cast<Float16*>(row.data));
  }
  return use(reinterpret_cast<float*>(row.data));
}

/// Returns the product of the two factors that `grouping` multiplies first, and the third factor.
HWY_INLINE std::array<V, 2> grouped(Grouping grouping, V a, V b, V c) {
  if (grouping == Grouping::ab_c) return {a * b, c};
  return grouping == Grouping::ac_b ? std::array{a * c, b} : std::array{b * c, a};
}

HWY_INLINE V product(Grouping grouping, V a, V b, V c) {
  const auto [pair, last] = grouped(grouping, a, b, c);
  return pair * last;
}

/// Computes and stores one vector of a `scaled` pass.
template <bool is_regrouped, class Load, class Store>
HWY_INLINE V scaled_term(const FusedRowOperands& in, V deviation, V scale, const Load& load,
                         const Store& store) {
  V left = deviation * scale;
  if (in.weight.data == nullptr) return store(left);
  V right = load(in.weight);
  if constexpr (is_regrouped) {
    const auto [pair, last] = grouped(in.groupings.scaled, deviation, scale, right);
    left = pair;
    right = last;
  }
  return store(in.bias.data == nullptr ? left * right : hn::MulAdd(left, right, load(in.bias)));
}

/// Does one vector of a gradient's pass. The first passes return their terms of the row's sums.
template <FusedRowKind kind, bool is_regrouped, class Load, class Store>
HWY_INLINE auto gradient_term(const FusedRowOperands& in, std::int64_t position, size_t count,
                              V deviation, const Load& load, const Store& store) {
  const V scale = splat(in.scale);
  const V cotangent = load(in.cotangent);
  // The usual loops must not have a value for a missing weight, which makes GCC's code slower.
  const V weight = is_regrouped && in.weight.data != nullptr ? load(in.weight) : splat(1.0F);
  const V weighted =
      is_regrouped || in.weight.data == nullptr ? cotangent : cotangent * load(in.weight);
  const auto weighted_by = [&](Grouping grouping, V factor) PLAIT_LANES {
    return is_regrouped ? product(grouping, cotangent, weight, factor) : weighted * factor;
  };
  if constexpr (kind == FusedRowKind::gradient) {
    const V framed = weighted_by(in.groupings.direct, scale) + splat(in.coefficient) * deviation;
    const V value = (framed + splat(in.offset)) * splat(in.unit);
    return store(in.bias.data == nullptr ? value : load(in.bias) + value);
  } else {
    const auto add_to = [&](float* sums, V addend) PLAIT_LANES {
      float* target = sums + position;
      store_lanes(addend + load_floats(target, count), Tag<float>(), target, count);
    };
    if (in.weight_gradient != nullptr) {
      add_to(in.weight_gradient,
             is_regrouped ? product(in.groupings.weight_gradient, deviation, scale, cotangent)
                          : cotangent * (deviation * scale));
    }
    if (in.bias_gradient != nullptr) add_to(in.bias_gradient, cotangent);
    const V moment = weighted_by(in.groupings.moment, deviation);
    if constexpr (kind == FusedRowKind::moment) {
      return moment;
    } else {
      return std::array{moment, weighted_by(in.groupings.direct, scale)};
    }
  }
}

/// Four chains of additions, in the order of `fold_terms`, for loops that have several reductions.
struct Chains {
  HWY_INLINE void add(V a, V b, V c, V d) {
    sums[0] += a;
    sums[1] += b;
    sums[2] += c;
    sums[3] += d;
  }
  HWY_INLINE void add_first(V terms, size_t count) {
    sums[0] +=
        hn::IfThenElseZero(hn::FirstN(Tag<float>(), std::min<size_t>(count, lanes<float>)), terms);
  }
  HWY_INLINE float total() const {
    V all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    HWY_UNROLL(4)
    for (size_t half = lanes<float> / 2; half > 0; half /= 2)
      all += hn::SlideDownLanes(Tag<float>(), all, half);
    return hn::GetLane(all);
  }

  V sums[4];
};

HWY_INLINE Chains no_terms() { return {{splat(0.0F), splat(0.0F), splat(0.0F), splat(0.0F)}}; }

/// The sums of both of the vectors that `term(i, count)` gives.
template <class Term>
HWY_INLINE Totals fold_pairs(size_t n, const Term& term) {
  constexpr size_t width = lanes<float>;
  Chains first = no_terms();
  Chains second = no_terms();
  size_t i = 0;
  for (; i + 4 * width <= n; i += 4 * width) {
    const std::array<V, 2> next[] = {term(i, width), term(i + width, width),
                                     term(i + 2 * width, width), term(i + 3 * width, width)};
    first.add(next[0][0], next[1][0], next[2][0], next[3][0]);
    second.add(next[0][1], next[1][1], next[2][1], next[3][1]);
  }
  for (; i < n; i += width) {
    const std::array<V, 2> next = term(i, n - i);
    first.add_first(next[0], n - i);
    second.add_first(next[1], n - i);
  }
  return {first.total(), second.total()};
}

/// The sum of the terms, their maximum, and that of their negatives.
template <class Term>
HWY_INLINE Totals fold_range(size_t n, const Term& term) {
  constexpr Tag<float> tag;
  constexpr size_t width = lanes<float>;
  Chains chains = no_terms();
  V top = splat(-std::numeric_limits<float>::infinity());
  V bottom = hn::Neg(top);
  auto has_nan = hn::MaskFalse(tag);
  size_t i = 0;
  for (; i + 4 * width <= n; i += 4 * width) {
    const V next[] = {term(i, width), term(i + width, width), term(i + 2 * width, width),
                      term(i + 3 * width, width)};
    const auto& [a, b, c, d] = next;
    chains.add(a, b, c, d);
    top = hn::Max(top, hn::Max(hn::Max(a, b), hn::Max(c, d)));
    bottom = hn::Min(bottom, hn::Min(hn::Min(a, b), hn::Min(c, d)));
    has_nan = hn::Or(has_nan, hn::Or(hn::IsEitherNaN(a, b), hn::IsEitherNaN(c, d)));
  }
  for (; i < n; i += width) {
    const V next = term(i, n - i);
    const auto is_inside = hn::FirstN(tag, std::min(n - i, width));
    chains.add_first(next, n - i);
    top = hn::IfThenElse(is_inside, hn::Max(top, next), top);
    bottom = hn::IfThenElse(is_inside, hn::Min(bottom, next), bottom);
    has_nan = hn::Or(has_nan, hn::And(is_inside, hn::IsNaN(next)));
  }
  const float total = chains.total();
  if (!hn::AllFalse(tag, has_nan)) return {total, total, total};
  return {total, hn::ReduceMax(tag, top), -hn::ReduceMin(tag, bottom)};
}

/// Runs `term` over the row, and reduces what it gives as this kind does.
template <FusedRowKind kind, class Term>
HWY_INLINE Totals fold_as(size_t n, const Term& term) {
  using enum FusedRowKind;
  if constexpr (kind == scaled || kind == gradient) {
    for_each_vector<float>(n, term);
    return {};
  } else if constexpr (kind == row_max || kind == magnitude) {
    return {fold_terms<Op::maximum>(n, -std::numeric_limits<float>::infinity(), term)};
  } else if constexpr (kind == range) {
    return fold_range(n, term);
  } else if constexpr (kind == variance || kind == moments) {
    return fold_pairs(n, term);
  } else {
    return {fold_terms<Op::add>(n, 0.0F, term)};
  }
}

/// Only with `is_regrouped` does the loop read `groupings`. Otherwise they are all the default.
template <FusedRowKind kind, bool has_narrow_floats, bool is_regrouped = false>
void row_loop(const FusedRowOperands& operands, std::int64_t start, size_t n, Row results,
              bool streams, float* totals) {
  using enum FusedRowKind;
  // The compiler can keep a copy in registers, since no store can alias it.
  const FusedRowOperands in = operands;
  const V centre = splat(in.centre);
  const V scale = splat(in.scale);
  const V unit = splat(in.unit);
  const V shift = splat(in.shift);
  // The loops over narrow floats are compute-bound, so they prefetch before they start.
  for (size_t i = 0; has_narrow_floats && i < n; i += elements_per_advance(kind))
    in.prefetcher->advance();
  const auto term = [&](size_t i, size_t count) PLAIT_LANES {
    if (!has_narrow_floats && i % elements_per_advance(kind) == 0) in.prefetcher->advance();
    const auto load = [&](Row row) PLAIT_LANES {
      return with_elements<has_narrow_floats>(row, [&](const auto* elements) PLAIT_LANES {
        return load_floats(elements + start + i, count);
      });
    };
    const auto store = [&](V value) PLAIT_LANES {
      if (results.data == nullptr) return value;
      with_elements<has_narrow_floats>(results, [&]<class S>(S* elements) PLAIT_LANES {
        if constexpr (!std::is_same_v<S, float>) {
          store_floats(value, elements + i, count);
        } else if (streams && count >= lanes<float>) {
          hn::Stream(value, Tag<float>(), elements + i);
        } else {
          store_lanes(value, Tag<float>(), elements + i, count);
        }
      });
      return value;
    };
    const V sum = in.second.data == nullptr ? load(in.first) : load(in.first) + load(in.second);
    const V framed = has_unit(kind) ? hn::MulAdd(sum, unit, shift) : sum;
    const V deviation = has_centre(kind) ? framed - centre : framed;
    if constexpr (kind == exponentials) {
      return store(exp(deviation));
    } else if constexpr (kind == scaled) {
      return scaled_term<is_regrouped>(in, deviation, scale, load, store);
    } else if constexpr (kind >= moment) {
      return gradient_term<kind, is_regrouped>(in, start + i, count, deviation, load, store);
    } else {
      store(sum);
      if constexpr (kind == variance) {
        return std::array{deviation * deviation, deviation};
      } else {
        return kind == squares     ? deviation * deviation
               : kind == magnitude ? hn::Abs(deviation)
                                   : deviation;
      }
    }
  };
  const Totals found = fold_as<kind>(n, term);
  for (size_t i = 0; i != reduction_count(kind); ++i) totals[i * in.totals_step] = found[i];
}

template <bool narrow>
FusedRowLoop loop_of(FusedRowKind kind) {
  using enum FusedRowKind;
  constexpr std::array kernels{
      row_loop<total, narrow>,    row_loop<row_max, narrow>,      row_loop<magnitude, narrow>,
      row_loop<range, narrow>,    row_loop<exponentials, narrow>, row_loop<squares, narrow>,
      row_loop<variance, narrow>, row_loop<scaled, narrow>,       row_loop<moment, narrow>,
      row_loop<moments, narrow>,  row_loop<gradient, narrow>};
  return kernels[static_cast<size_t>(kind)];
}

}  // namespace

FusedRowLoop find_fused_row_loop(FusedRowKind kind, bool has_narrow_floats, Groupings groupings) {
  using enum FusedRowKind;
  // To save compile time, the rarer groupings share loops that test groupings and dtypes as they
  // run.
  if (groupings != Groupings()) {
    if (kind == scaled) return row_loop<scaled, true, true>;
    if (kind == moment) return row_loop<moment, true, true>;
    return kind == moments ? row_loop<moments, true, true> : row_loop<gradient, true, true>;
  }
  return has_narrow_floats ? loop_of<true>(kind) : loop_of<false>(kind);
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_fused_row_loop);

FusedRowLoop fused_row_loop(FusedRowKind kind, bool has_narrow_floats, Groupings groupings) {
  return HWY_DYNAMIC_DISPATCH(find_fused_row_loop)(kind, has_narrow_floats, groupings);
}

}  // namespace plait::detail::cpu
#endif
