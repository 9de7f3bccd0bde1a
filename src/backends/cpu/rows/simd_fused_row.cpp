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
using Line = SweepOperands::Line;
using V = Vec<float>;

/// Calls `use` with the line's typed elements.
template <bool has_narrow_floats, class Use>
HWY_INLINE auto with_elements(Line line, const Use& use) {
  if constexpr (has_narrow_floats) {
    if (line.dtype == bfloat16) return use(reinterpret_cast<BFloat16*>(line.data));
    if (line.dtype == float16) return use(reinterpret_cast<Float16*>(line.data));
  }
  return use(reinterpret_cast<float*>(line.data));
}

template <SweepKind kind, bool has_narrow_floats>
float sweep(const SweepOperands& operands, std::int64_t start, size_t n, Line results,
            bool streams) {
  // A copy, which no store can be taken to change.
  const SweepOperands in = operands;
  const V centre = splat(in.centre);
  const V scale = splat(in.scale);
  const V slope = splat(in.slope);
  // Arithmetic bounds the loops over narrow floats, so those ask beforehand.
  for (size_t i = 0; has_narrow_floats && i < n; i += elements_in_advance) in.lookahead->advance();
  const auto term = [&](size_t i, size_t count) PLAIT_LANES {
    if (!has_narrow_floats && i % elements_in_advance == 0) in.lookahead->advance();
    const auto load = [&](Line line) PLAIT_LANES {
      return with_elements<has_narrow_floats>(line, [&](const auto* elements) PLAIT_LANES {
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
    if constexpr (kind == SweepKind::exponentials) {
      return store(exp(sum - centre));
    } else if constexpr (kind == SweepKind::scaled) {
      const V y = (sum - centre) * scale;
      if (in.weight.data == nullptr) return store(y);
      const V weight = load(in.weight);
      return store(in.bias.data == nullptr ? y * weight : hn::MulAdd(y, weight, load(in.bias)));
    } else if constexpr (kind >= SweepKind::moments) {
      const V deviation = sum - centre;
      const auto add_to = [&](float* sums, V addend) PLAIT_LANES {
        float* place = sums + start + i;
        store_lanes(addend + load_floats(place, count), Tag<float>(), place, count);
      };
      const auto store_biased = [&](V value) PLAIT_LANES {
        store(in.bias.data == nullptr ? value : load(in.bias) + value);
        return value;
      };
      if (in.seed.data == nullptr) return store_biased(slope * deviation);
      const V seed = load(in.seed);
      const V weighted = in.weight.data == nullptr ? seed : seed * load(in.weight);
      if (in.weight_sums != nullptr) add_to(in.weight_sums, seed * (deviation * scale));
      if (in.bias_sums != nullptr) add_to(in.bias_sums, seed);
      if (kind == SweepKind::gradient) return store_biased(weighted * scale + slope * deviation);
      store_biased(weighted * scale);
      return weighted * deviation;
    } else {
      const V deviation = store(sum) - centre;
      return kind == SweepKind::squares ? deviation * deviation : deviation;
    }
  };
  if constexpr (kind == SweepKind::scaled) {
    for_each_vector<float>(n, term);
    return 0;
  } else if constexpr (kind == SweepKind::peak) {
    return fold_terms<Op::maximum>(n, -std::numeric_limits<float>::infinity(), term);
  } else {
    return fold_terms<Op::add>(n, 0.0F, term);
  }
}

template <bool narrow>
SweepKernel sweep_of(SweepKind kind) {
  using enum SweepKind;
  constexpr std::array kernels{sweep<total, narrow>,   sweep<squares, narrow>,
                               sweep<peak, narrow>,    sweep<exponentials, narrow>,
                               sweep<scaled, narrow>,  sweep<moments, narrow>,
                               sweep<gradient, narrow>};
  return kernels[static_cast<size_t>(kind)];
}

}  // namespace

SweepKernel find_sweep(SweepKind kind, bool has_narrow_floats) {
  return has_narrow_floats ? sweep_of<true>(kind) : sweep_of<false>(kind);
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_sweep);

SweepKernel sweep_kernel(SweepKind kind, bool has_narrow_floats) {
  return HWY_DYNAMIC_DISPATCH(find_sweep)(kind, has_narrow_floats);
}

}  // namespace plait::detail::cpu
#endif
