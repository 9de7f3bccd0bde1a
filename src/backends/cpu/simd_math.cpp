// The elementary functions, within 4 ULP over their whole domain.

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd_math.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

/// The coefficients are those of x⁰, x¹ and so on.
template <class V, class T, std::size_t N>
HWY_INLINE V polynomial(V x, const std::array<T, N>& coefficients) {
  V sum = splat(coefficients[N - 1]);
  HWY_UNROLL(16)
  for (std::size_t i = N - 1; i > 0; --i) sum = hn::MulAdd(sum, x, splat(coefficients[i - 1]));
  return sum;
}

/// exp(x) as 2^k (1 + p), from which exp, expm1 and tanh follow without cancellation.
template <class T>
struct Exponential {
  static constexpr bool is_single = std::is_same_v<T, float>;
  /// Beyond this, exp is 0 or infinity.
  static constexpr T limit = is_single ? 105 : 750;
  /// Adding this rounds to an integer and leaves it in the low bits.
  static constexpr T rounder = is_single ? 0x1.8p23 : 0x1.8p52;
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
    if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) return hn::MulByFloorPow2(splat(T{1}), k);
    const auto bits = hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), shifted);
    const auto exponent = hn::ShiftLeft<hwy::MantissaBits<T>()>(bits);
    return hn::BitCast(Tag<T>(), exponent + hn::BitCast(hn::DFromV<decltype(bits)>(), splat(T{1})));
  }

  Vec<T> shifted;
  Vec<T> k;
  Vec<T> p;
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
  const Exponential<T> e(at_most(at_least(x, splat(-limit)), splat(limit)));
  return hn::MulByFloorPow2(e.p + splat(T{1}), e.k);
}

/// For |x| up to 80.
template <class V, class T = hn::TFromV<V>>
HWY_INLINE V moderate_expm1(V x, bool exact_reduction = true) {
  const Exponential<T> e(x, exact_reduction);
  return hn::MulAdd(e.power(), e.p, e.power() - splat(T{1}));
}

template <class V, class T = hn::TFromV<V>>
HWY_INLINE V tanh(V x) {
  // tanh flattens faster than the reduction's error grows.
  const V e = moderate_expm1(at_most(hn::Abs(x + x), splat(T{40})), !HWY_NATIVE_FMA);
  return hn::CopySignToAbs(e / (e + splat(T{2})), x);
}

/// Minimax fits: erf(x) / x - 1 in x² below 1, and log(erfc(x)) in x - 1 from there to 4.
HWY_INLINE Vec<float> erf(Vec<float> x) {
  constexpr std::array inner{1.283791659e-01F,  -3.761262714e-01F, 1.128360018e-01F,
                             -2.685444468e-02F, 5.189535487e-03F,  -8.020842438e-04F,
                             7.889122966e-05F};
  constexpr std::array outer{-1.849605516e+00F, -2.638966816e+00F, -8.431183362e-01F,
                             -4.150068909e-02F, 9.890893189e-03F,  -1.826164088e-03F,
                             1.855742196e-04F};
  const auto one = splat(1.0F);
  const Exponential<float> tail(polynomial(hn::Min(hn::Abs(x), splat(4.0F)) - one, outer));
  const auto far = hn::CopySign(hn::NegMulAdd(tail.p + one, tail.power(), one), x);
  return hn::IfThenElse(hn::Abs(x) >= one, far, hn::MulAdd(x, polynomial(x * x, inner), x));
}

/// Replaces the lanes of `result` whose x is outside [low, high] with the C library's value.
/// Highway's functions are wrong there, without warning.
template <class V, class T = hn::TFromV<V>>
HWY_INLINE V guarded(V x, V result, double low, double high, T (*exact)(T)) {
  const Tag<T> d;
  const auto inside = hn::And(x >= splat(static_cast<T>(low)), x <= splat(static_cast<T>(high)));
  if (HWY_LIKELY(hn::AllTrue(d, inside))) return result;
  HWY_ALIGN T values[lanes<T>];
  hn::Store(x, d, values);
  for (T& value : values) value = exact(value);
  return hn::IfThenElse(inside, result, hn::Load(d, values));
}

#define PLAIT_GUARDED(name, fast, low, high)                                 \
  case Op::name:                                                             \
    return vectorized<T>([](Vec<T> x) PLAIT_LANES {                          \
      return guarded(x, fast, low, high, +[](T y) { return std::name(y); }); \
    })

// clang-format off
template <class T>
TileKernel typed_kernel(Op op) {
  using V = Vec<T>;
  static constexpr Tag<T> d;
  static constexpr double tiny = std::numeric_limits<T>::min();
  static constexpr double huge = std::numeric_limits<T>::max();
  switch (op) {
    case Op::exp:  return vectorized<T>([](V x) PLAIT_LANES { return exp(x); });
    case Op::tanh: return vectorized<T>([](V x) PLAIT_LANES { return tanh(x); });
    case Op::erf:
      if constexpr (std::is_same_v<T, float>) {
        return vectorized<T>([](V x) PLAIT_LANES { return erf(x); });
      } else {
        return scalarized<T>([](T x) { return std::erf(x); });
      }
    PLAIT_GUARDED(expm1, hn::CopySign(moderate_expm1(x), x), -80, 80);
    PLAIT_GUARDED(exp2,  hn::Exp2(d, x),  -120, 120);
    PLAIT_GUARDED(log,   hn::Log(d, x),   tiny, huge);
    PLAIT_GUARDED(log2,  hn::Log2(d, x),  tiny, huge);
    PLAIT_GUARDED(log10, hn::Log10(d, x), tiny, huge);
    PLAIT_GUARDED(log1p, hn::Log1p(d, x), -0.999, 1e30);
    PLAIT_GUARDED(sin,   hn::IfThenElse(x == hn::Zero(d), x, hn::Sin(d, x)), -39000, 39000);
    PLAIT_GUARDED(cos,   hn::IfThenElse(x == hn::Zero(d), splat(T{1}), hn::Cos(d, x)), -39000, 39000);
    PLAIT_GUARDED(asin,  hn::Asin(d, x),  -1, 1);
    PLAIT_GUARDED(acos,  hn::Acos(d, x),  -1, 1);
    PLAIT_GUARDED(atan,  hn::Atan(d, x),  -1e30, 1e30);
    case Op::tan:   return scalarized<T>([](T x) { return std::tan(x); });
    case Op::sinh:  return scalarized<T>([](T x) { return std::sinh(x); });
    case Op::cosh:  return scalarized<T>([](T x) { return std::cosh(x); });
    case Op::asinh: return scalarized<T>([](T x) { return std::asinh(x); });
    case Op::acosh: return scalarized<T>([](T x) { return std::acosh(x); });
    case Op::atanh: return scalarized<T>([](T x) { return std::atanh(x); });
    case Op::cbrt:  return scalarized<T>([](T x) { return std::cbrt(x); });
    case Op::atan2: return scalarized<T>([](T x, T y) { return std::atan2(x, y); });
    case Op::hypot: return scalarized<T>([](T x, T y) { return std::hypot(x, y); });
    case Op::pow:   return scalarized<T>([](T x, T y) { return std::pow(x, y); });
    case Op::fmod:  return scalarized<T>([](T x, T y) { return std::fmod(x, y); });
    default:        return nullptr;
  }
}
// clang-format on

#undef PLAIT_GUARDED

}  // namespace

TileKernel find_math(Op op, DType dtype) {
  if (!dtype.is_floating()) return nullptr;
  return dtype == float64 ? typed_kernel<double>(op) : typed_kernel<float>(op);
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_math);

TileKernel math_kernel(Op op, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_math)(op, dtype); }

}  // namespace plait::detail::cpu
#endif
