// Rounds a row of x to `int8`, a slice at a time. An outlier coarsens its whole slice, so if the
// row loses too much, its worst slices get a residual. Highway includes this once for each target.

#if defined(PLAIT_SIMD_ROUNDING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_ROUNDING_INL
#undef PLAIT_SIMD_ROUNDING_INL
#else
#define PLAIT_SIMD_ROUNDING_INL
#endif

#include "backends/cpu/packed/simd_dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

/// The share of a row's norm that rounding may lose. Normally distributed rows lose about 0.55%.
inline constexpr float most_rounding_error = 0.008F;
/// That norm leaves out terms of more than this many times the mean magnitude. Models often give
/// such outliers small weights, and the result's norm then comes from the other terms.
inline constexpr float outlier_ratio = 16;

/// The bits of magnitudes are in their order, with NaN above infinity.
HWY_INLINE Vec<std::int32_t> magnitude_bits(Vec<float> x) {
  return hn::BitCast(Tag<std::int32_t>(), hn::Abs(x));
}

class RowRounder {
 public:
  RowRounder(const TiledWeight& weight, const float* x, float factor, bool flips_top_bit,
             RoundedSlice* slices)
      : x_(x),
        count_(weight.in),
        factor_(factor),
        slices_(slices, weight.slices),
        offset_(weight.layout.integers->offset - (flips_top_bit ? 128 : 0)),
        sign_(weight.format.minimum_rule == MinimumRule::added ? 1 : -1),
        has_halves_(weight.step_terms < slice_terms) {}

  /// Returns the row's largest magnitude.
  HWY_INLINE float run() const {
    auto largest = splat(0);
    auto magnitudes = splat(0.0F);
    float error = 0;
    for (std::int64_t i = 0; i < std::ssize(slices_); ++i) {
      Terms terms;
      load(i, terms);
      for (const Vec<float>& term : terms) {
        largest = hn::Max(largest, magnitude_bits(term));
        magnitudes += hn::Abs(term);
      }
      round(terms, slices_[i]);
      error += slices_[i].error;
    }
    const float mean = hn::ReduceSum(Tag<float>(), magnitudes) / static_cast<float>(count_);
    const float allowed =
        squares_up_to(outlier_ratio * mean) * (most_rounding_error * most_rounding_error);
    if (error > allowed) add_residuals(error, allowed);
    return std::bit_cast<float>(hn::ReduceMax(Tag<std::int32_t>(), largest));
  }

 private:
  static constexpr std::int64_t vectors = slice_terms / width;
  using Terms = Vec<float>[vectors];

  HWY_INLINE void load(std::int64_t slice, Terms& terms) const {
    for (std::int64_t v = 0; v < vectors; ++v) {
      const std::int64_t at = slice * slice_terms + v * width;
      terms[v] = at < count_ ? hn::LoadU(Tag<float>(), x_ + at) * splat(factor_) : splat(0.0F);
    }
  }

  /// The sum of the squares of the terms whose magnitude is at most `limit`.
  HWY_INLINE float squares_up_to(float limit) const {
    return fold_terms<Op::add>(count_, 0.0F, [&](std::size_t i, std::size_t count) PLAIT_LANES {
      const auto term = load_lanes(Tag<float>(), x_ + i, count) * splat(factor_);
      return hn::IfThenZeroElse(hn::Abs(term) > splat(limit), term * term);
    });
  }

  /// Replaces the terms with what rounding lost.
  HWY_INLINE void round(Terms& terms, RoundedSlice& slice) const {
    // A smaller slice would overflow the reciprocal, and is negligible beside a row's largest.
    constexpr float least_magnitude = 0x1p-100F;
    const Tag<std::int32_t> d;
    const hn::Rebind<std::int8_t, Tag<float>> d8;
    auto largest = hn::Zero(d);
    for (const Vec<float>& term : terms) largest = hn::Max(largest, magnitude_bits(term));
    const auto magnitude = std::bit_cast<float>(hn::ReduceMax(d, largest));
    const float scale = std::max(magnitude, least_magnitude) * (1.0F / 127);
    Vec<std::int32_t> halves[2] = {hn::Zero(d), hn::Zero(d)};
    auto errors = splat(0.0F);
    for (std::int64_t v = 0; v < vectors; ++v) {
      const auto rounded = hn::NearestInt(terms[v] * splat(1 / scale));
      hn::StoreU(hn::DemoteTo(d8, rounded), d8,
                 reinterpret_cast<std::int8_t*>(slice.quads.data()) + v * width);
      halves[2 * v / vectors] += rounded;
      terms[v] = hn::NegMulAdd(hn::ConvertTo(Tag<float>(), rounded), splat(scale), terms[v]);
      errors = hn::MulAdd(terms[v], terms[v], errors);
    }
    const auto set_sum = [&](int step, Vec<std::int32_t> parts) PLAIT_LANES {
      const int sum = hn::ReduceSum(d, parts);
      // The sum means nothing if x is not finite, and the product may then wrap.
      slice.starts[step] = static_cast<std::int32_t>(std::int64_t{-offset_} * sum);
      slice.sums[step] = sign_ * scale * static_cast<float>(sum);
    };
    set_sum(0, has_halves_ ? halves[0] : halves[0] + halves[1]);
    if (has_halves_) set_sum(1, halves[1]);
    slice.scale = scale;
    slice.error = hn::ReduceSum(Tag<float>(), errors);
    slice.residuals = 0;
  }

  /// Gives slices a residual, roughly the worst first, until the row's squared error is allowed.
  HWY_NOINLINE void add_residuals(float error, float allowed) const {
    constexpr std::int64_t pass_slices = decoded_terms / slice_terms;
    const std::int64_t count = std::ssize(slices_);
    for (const float times_mean : {4.0F, 2.0F, 1.0F, 0.0F}) {
      const float bar = times_mean * error / static_cast<float>(count);
      for (std::int64_t i = 0; i < count && error > allowed; ++i) {
        if (slices_[i].error <= bar) continue;
        error -= slices_[i].error;
        Terms terms;
        load(i, terms);
        RoundedSlice again;
        round(terms, again);
        round(terms, slices_.data()[count + i]);
        slices_[i].error = 0;
        slices_[i - i % pass_slices].residuals |= 1U << i % pass_slices;
      }
    }
  }

  const float* x_;
  std::int64_t count_;
  float factor_;
  std::span<RoundedSlice> slices_;
  int offset_;
  float sign_;
  bool has_halves_;
};

/// A `PackedKernels::prepare_row` that writes `RoundedSlice`s.
template <bool flips_top_bit>
float round_row(const TiledWeight& weight, const float* x, float factor, std::byte* row) {
  return RowRounder(weight, x, factor, flips_top_bit, reinterpret_cast<RoundedSlice*>(row)).run();
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
