// Vectorized elementary functions, within 4 ULP over their whole domain. They are built on
// simd_exp-inl.hpp, simd_double_word-inl.hpp, minimax polynomials and Highway's math library.

#include <array>
#include <cmath>
#include <limits>

#include "core/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/simd_math.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/simd/simd_double_word-inl.hpp"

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

/// Minimax fits: erf(x) / x - 1 in x² below 1, and log(erfc(x)) in x - 1 from there to the `end`,
/// where erf rounds to 1.
template <class T>
struct ErfFits;

template <>
struct ErfFits<float> {
  static constexpr float end = 4;
  static constexpr std::array inner{1.283791659e-01F,  -3.761262714e-01F, 1.128360018e-01F,
                                    -2.685444468e-02F, 5.189535487e-03F,  -8.020842438e-04F,
                                    7.889122966e-05F};
  static constexpr std::array outer{-1.849605516e+00F, -2.638966816e+00F, -8.431183362e-01F,
                                    -4.150068909e-02F, 9.890893189e-03F,  -1.826164088e-03F,
                                    1.855742196e-04F};
};

template <>
struct ErfFits<double> {
  static constexpr double end = 6;
  static constexpr std::array inner{
      0.12837916709551256,     -0.3761263890318355,    0.11283791670945247,
      -0.026866170643275133,   0.005223977607415056,   -0.0008548325989315337,
      0.00012055295309680804,  -1.492474446596815e-05, 1.6447515358880484e-06,
      -1.6209158961802373e-07, 1.3722906141635977e-08, -7.80106341852812e-10};
  static constexpr std::array outer{
      -1.8496055099332482,     -2.638967514234788,      -0.843107256358677,
      -0.04156109804180376,    0.010033825374357678,    -0.0019779025675844115,
      0.00023732248009152536,  2.6277879019439207e-05,  -2.715912031427291e-05,
      9.608912458220083e-06,   -2.0597852543078607e-06, 1.42885841875973e-07,
      9.754138760757865e-08,   -5.20354213360162e-08,   1.4910746606766634e-08,
      -2.8639057591297783e-09, 3.6823257006789406e-10,  -2.881469806404688e-11,
      1.0390907512216032e-12};
};

template <class V, class T = hn::TFromV<V>>
HWY_INLINE V erf(V x) {
  using Fits = ErfFits<T>;
  const V one = splat(T{1});
  const Exponential<T> tail(polynomial(hn::Min(hn::Abs(x), splat(Fits::end)) - one, Fits::outer));
  const V far = hn::CopySign(hn::NegMulAdd(tail.p + one, tail.power(), one), x);
  return hn::IfThenElse(hn::Abs(x) >= one, far, hn::MulAdd(x, polynomial(x * x, Fits::inner), x));
}

/// For |x| up to 80.
template <class V, class T = hn::TFromV<V>>
HWY_INLINE V sinh(V x) {
  const V e = moderate_expm1(hn::Abs(x));
  return hn::CopySign((e + e / (e + splat(T{1}))) * splat(T{0.5}), x);
}

/// For |x| up to 80.
template <class V, class T = hn::TFromV<V>>
HWY_INLINE V cosh(V x) {
  const V e = Exponential<T>(hn::Abs(x)).value();
  return hn::MulAdd(e, splat(T{0.5}), splat(T{0.5}) / e);
}

/// The C library's values, for a vector in which some lanes need them.
template <class T, class Exact, class... V>
HWY_NOINLINE Vec<T> lane_by_lane(Exact exact, V... operands) {
  HWY_ALIGN T values[lanes<T>];
  for (std::size_t i = 0; i < lanes<T>; ++i) values[i] = exact(hn::ExtractLane(operands, i)...);
  return hn::Load(Tag<T>(), values);
}

/// Completes a result that holds for some lanes. Outside their ranges Highway's functions are wrong
/// too, without warning.
template <class T, class Exact, class... V>
HWY_INLINE Vec<T> completed(Estimate<T> estimate, Exact exact, V... operands) {
  if (HWY_LIKELY(hn::AllTrue(Tag<T>(), estimate.holds))) return estimate.value;
  return hn::IfThenElse(estimate.holds, estimate.value, lane_by_lane<T>(exact, operands...));
}

/// Double-word arithmetic needs a fused multiply-add.
template <class T, class Fast, class Exact>
TileKernel double_word_kernel(Fast /*fast*/, Exact exact) {
  using V = Vec<T>;
  if constexpr (!HWY_NATIVE_FMA) {
    return scalarized<T>(exact);
  } else if constexpr (std::is_invocable_v<Exact, T>) {
    return vectorized<T>([](V x) PLAIT_LANES { return completed(Fast()(x), Exact(), x); });
  } else {
    return vectorized<T>([](V x, V y)
                             PLAIT_LANES { return completed(Fast()(x, y), Exact(), x, y); });
  }
}

#define PLAIT_GUARDED(name, fast, low, high)                                                     \
  case Op::name:                                                                                 \
    return vectorized<T>([](Vec<T> x) PLAIT_LANES {                                              \
      return completed<T>({fast, is_within(x, low, high)}, [](T y) { return std::name(y); }, x); \
    })

#define PLAIT_DOUBLE_WORD(name)                                              \
  case Op::name:                                                             \
    return double_word_kernel<T>(                                            \
        [](auto... x) PLAIT_LANES { return DoubleWordMath<T>::name(x...); }, \
        [](auto... x) -> decltype(std::name(x...)) { return std::name(x...); })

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
    case Op::erf:  return vectorized<T>([](V x) PLAIT_LANES { return erf(x); });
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
    PLAIT_GUARDED(sinh,  sinh(x),         -80, 80);
    PLAIT_GUARDED(cosh,  cosh(x),         -80, 80);
    PLAIT_DOUBLE_WORD(tan);
    PLAIT_DOUBLE_WORD(asinh);
    PLAIT_DOUBLE_WORD(acosh);
    PLAIT_DOUBLE_WORD(atanh);
    PLAIT_DOUBLE_WORD(cbrt);
    PLAIT_DOUBLE_WORD(atan2);
    PLAIT_DOUBLE_WORD(hypot);
    PLAIT_DOUBLE_WORD(pow);
    PLAIT_DOUBLE_WORD(fmod);
    default:        return nullptr;
  }
}
// clang-format on

#undef PLAIT_DOUBLE_WORD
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
