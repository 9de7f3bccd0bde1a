// Vectorized exp, by Cody and Waite's range reduction and a polynomial. Highway includes this once
// for each target.

#if defined(PLAIT_SIMD_EXP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_EXP_INL
#undef PLAIT_SIMD_EXP_INL
#else
#define PLAIT_SIMD_EXP_INL
#endif

#include <array>
#include <limits>
#include <numbers>

#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

/// The coefficients are those of x⁰, x¹ and so on.
template <class V, class T, std::size_t N>
HWY_INLINE V polynomial(V x, const std::array<T, N>& coefficients) {
  V sum = splat(coefficients[N - 1]);
  HWY_UNROLL(24)
  for (std::size_t i = N - 1; i > 0; --i) sum = hn::MulAdd(sum, x, splat(coefficients[i - 1]));
  return sum;
}

/// exp(x) as 2^k (1 + p), from which exp, expm1 and tanh follow without cancellation.
template <class T>
struct Exponential {
  static constexpr bool is_single = std::is_same_v<T, float>;
  /// Beyond this, exp is 0 or infinity.
  static constexpr T limit = is_single ? 105 : 750;
  /// Adding this rounds to an integer, and leaves it in the low bits with twice the exponent's
  /// bias.
  static constexpr T rounder = is_single ? 0x1.8p23 + 2 * 127 : 0x1.8p52 + 2 * 1023;
  /// ln 2 in two parts, the first so short that its product with k is exact.
  static constexpr T ln2_high = is_single ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  static constexpr T ln2_low = is_single ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;
  /// (exp(r) - 1 - r) / r²: a minimax fit within a quarter ULP for float, and else 1/2!, 1/3!, ...
  static constexpr auto series = [] {
    if constexpr (is_single) {
      return std::array{4.999999815e-01F, 1.666654349e-01F, 4.166720043e-02F, 8.366538254e-03F,
                        1.388251822e-03F};
    } else {
      std::array<T, 12> terms{0.5};
      for (std::size_t i = 1; i < terms.size(); ++i)
        terms[i] = terms[i - 1] / static_cast<T>(i + 2);
      return terms;
    }
  }();

  /// x is within `limit`, or NaN. Without `exact_reduction` the error grows with k.
  HWY_INLINE explicit Exponential(Vec<T> x, bool exact_reduction = true)
      : shifted(hn::MulAdd(x, splat(std::numbers::log2e_v<T>), splat(rounder))),
        k(shifted - splat(rounder)) {
    const Vec<T> r = exact_reduction
                         ? hn::NegMulAdd(k, splat(ln2_low), hn::NegMulAdd(k, splat(ln2_high), x))
                         : hn::NegMulAdd(k, splat(std::numbers::ln2_v<T>), x);
    p = hn::MulAdd(polynomial(r, series), r * r, r);
  }

  /// 2^k, where that is a normal number.
  HWY_INLINE Vec<T> power() const {
    if constexpr (scales_natively) return hn::MulByFloorPow2(splat(T{1}), k);
    return with_exponent(bits() - splat(Bits{std::numeric_limits<T>::max_exponent - 1}));
  }

  /// exp(x) itself, which may be subnormal or infinite.
  HWY_INLINE Vec<T> value() const {
    if constexpr (scales_natively) return hn::MulByFloorPow2(p + splat(T{1}), k);
    // Each half of 2^k is a normal number. Highway's scaling serves any k, at four times the cost.
    const Vec<Bits> half = hn::ShiftRight<1>(bits());
    return hn::MulAdd(p, with_exponent(half), with_exponent(half)) * with_exponent(bits() - half);
  }

  Vec<T> shifted;
  Vec<T> k;
  Vec<T> p;

 private:
  using Bits = hwy::MakeUnsigned<T>;
  static constexpr bool scales_natively = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

  HWY_INLINE Vec<Bits> bits() const { return hn::BitCast(Tag<Bits>(), shifted); }
  static HWY_INLINE Vec<T> with_exponent(Vec<Bits> biased) {
    return hn::BitCast(Tag<T>(), hn::ShiftLeft<hwy::MantissaBits<T>()>(biased));
  }
};

// x limited to a bound; NaN stays. On x86, Min and Max give their second operand if either is NaN.

template <class V>
HWY_INLINE V at_most(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Min(bound, x) : hn::IfThenElse(x > bound, bound, x);
}

template <class V>
HWY_INLINE V at_least(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Max(bound, x) : hn::IfThenElse(x < bound, bound, x);
}

template <class V, class T = hn::TFromV<V>>
HWY_INLINE V exp(V x) {
  constexpr T limit = Exponential<T>::limit;
  return Exponential<T>(at_most(at_least(x, splat(-limit)), splat(limit))).value();
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
