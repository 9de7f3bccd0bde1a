// Vectorized elementary functions, within 4 ULP over their whole domain. They are built on
// simd_exp-inl.hpp, minimax polynomials and Highway's math library.

#include <array>
#include <cmath>
#include <limits>

#include "core/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/simd_math.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/simd/simd_exp-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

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
