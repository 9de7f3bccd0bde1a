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

/// Does one vector of a `moments` or `gradient` pass, and returns its terms of the row's sum.
template <FusedRowKind kind, bool is_regrouped, class Load, class Store>
HWY_INLINE V gradient_term(const FusedRowOperands& in, std::int64_t position, size_t count,
                           V deviation, V scale, V coefficient, const Load& load,
                           const Store& store) {
  const auto add_to = [&](float* sums, V addend) PLAIT_LANES {
    float* target = sums + position;
    store_lanes(addend + load_floats(target, count), Tag<float>(), target, count);
  };
  const auto store_biased = [&](V value) PLAIT_LANES {
    store(in.bias.data == nullptr ? value : load(in.bias) + value);
    return value;
  };
  if (in.cotangent.data == nullptr) return store_biased(coefficient * deviation);
  const V cotangent = load(in.cotangent);
  // The usual loops must not have a value for a missing weight, which makes GCC's code slower.
  const V weight = is_regrouped && in.weight.data != nullptr ? load(in.weight) : splat(1.0F);
  const V weighted =
      is_regrouped || in.weight.data == nullptr ? cotangent : cotangent * load(in.weight);
  const auto weighted_by = [&](Grouping grouping, V factor) PLAIT_LANES {
    return is_regrouped ? product(grouping, cotangent, weight, factor) : weighted * factor;
  };
  if (in.weight_gradient != nullptr) {
    add_to(in.weight_gradient,
           is_regrouped ? product(in.groupings.weight_gradient, deviation, scale, cotangent)
                        : cotangent * (deviation * scale));
  }
  if (in.bias_gradient != nullptr) add_to(in.bias_gradient, cotangent);
  if (kind == FusedRowKind::gradient)
    return store_biased(weighted_by(in.groupings.direct, scale) + coefficient * deviation);
  store_biased(weighted_by(in.groupings.direct, scale));
  return weighted_by(in.groupings.moment, deviation);
}

/// Only with `is_regrouped` does the loop read `groupings`. Otherwise they are all the default.
template <FusedRowKind kind, bool has_narrow_floats, bool is_regrouped = false>
float row_loop(const FusedRowOperands& operands, std::int64_t start, size_t n, Row results,
               bool streams) {
  // The compiler can keep a copy in registers, since no store can alias it.
  const FusedRowOperands in = operands;
  const V centre = splat(in.centre);
  const V scale = splat(in.scale);
  const V coefficient = splat(in.coefficient);
  // The loops over narrow floats are compute-bound, so they prefetch before they start.
  for (size_t i = 0; has_narrow_floats && i < n; i += elements_per_advance)
    in.prefetcher->advance();
  const auto term = [&](size_t i, size_t count) PLAIT_LANES {
    if (!has_narrow_floats && i % elements_per_advance == 0) in.prefetcher->advance();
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
    if constexpr (kind == FusedRowKind::exponentials) {
      return store(exp(sum - centre));
    } else if constexpr (kind == FusedRowKind::scaled) {
      return scaled_term<is_regrouped>(in, sum - centre, scale, load, store);
    } else if constexpr (kind >= FusedRowKind::moments) {
      return gradient_term<kind, is_regrouped>(in, start + i, count, sum - centre, scale,
                                               coefficient, load, store);
    } else {
      const V deviation = store(sum) - centre;
      return kind == FusedRowKind::squares ? deviation * deviation : deviation;
    }
  };
  if constexpr (kind == FusedRowKind::scaled) {
    for_each_vector<float>(n, term);
    return 0;
  } else if constexpr (kind == FusedRowKind::row_max) {
    return fold_terms<Op::maximum>(n, -std::numeric_limits<float>::infinity(), term);
  } else {
    return fold_terms<Op::add>(n, 0.0F, term);
  }
}

template <bool narrow>
FusedRowLoop loop_of(FusedRowKind kind) {
  using enum FusedRowKind;
  constexpr std::array kernels{row_loop<total, narrow>,   row_loop<squares, narrow>,
                               row_loop<row_max, narrow>, row_loop<exponentials, narrow>,
                               row_loop<scaled, narrow>,  row_loop<moments, narrow>,
                               row_loop<gradient, narrow>};
  return kernels[static_cast<size_t>(kind)];
}

}  // namespace

FusedRowLoop find_fused_row_loop(FusedRowKind kind, bool has_narrow_floats, Groupings groupings) {
  using enum FusedRowKind;
  // To save compile time, the rarer groupings share loops that test groupings and dtypes as they
  // run.
  if (groupings != Groupings()) {
    if (kind == scaled) return row_loop<scaled, true, true>;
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
