// Elementary functions to about 1 ULP, whose sensitive steps carry each number as the unevaluated
// sum of two (Dekker, 1971). Their series are Taylor's. Highway includes this once for each target.

#if defined(PLAIT_SIMD_DOUBLE_WORD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_DOUBLE_WORD_INL
#undef PLAIT_SIMD_DOUBLE_WORD_INL
#else
#define PLAIT_SIMD_DOUBLE_WORD_INL
#endif

#include <bit>

#include "backends/cpu/simd/simd_exp-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

/// A function's value, and the lanes whose operands are in the range where it holds.
template <class T>
struct Estimate {
  Vec<T> value;
  hn::Mask<Tag<T>> holds;
};

template <class V, class T = hn::TFromV<V>>
HWY_INLINE auto is_within(V x, double low, double high) {
  return hn::And(x >= splat(static_cast<T>(low)), x <= splat(static_cast<T>(high)));
}

template <class T>
class DoubleWordMath {
  using V = Vec<T>;

 public:
  static HWY_INLINE Estimate<T> asinh(V x) {
    const V a = hn::Abs(x);
    const V result = log(plus(sqrt(plus(product(a, a), number(1))), a)).high;
    return {unless_tiny(x, result), a <= number(large)};
  }

  static HWY_INLINE Estimate<T> acosh(V x) {
    const Word root = sqrt(normalized(plus(product(x, x), number(-1))));
    return {log(plus(root, x)).high, hn::And(x > number(1), x <= number(large))};
  }

  static HWY_INLINE Estimate<T> atanh(V x) {
    const V a = hn::Abs(x);
    const Word excess = quotient({a + a, number(0)}, ordered_sum(number(1), hn::Neg(a)));
    return {unless_tiny(x, log(plus(excess, number(1))).high * number(0.5)), a < number(1)};
  }

  static HWY_INLINE Estimate<T> pow(V x, V y) {
    const V a = hn::Abs(x);
    const Word logarithm = log<true>({a, number(0)});
    Word exponent = product(logarithm.high, y);
    exponent.low = hn::MulAdd(logarithm.low, y, exponent.low);
    Exponential<T> power(exponent.high);
    power.p = hn::MulAdd(exponent.low, power.p + number(1), power.p);

    const auto is_integer = hn::Round(y) == y;
    const auto is_odd = hn::And(is_integer, hn::Round(y * number(0.5)) != y * number(0.5));
    const auto vanishes = hn::And(a == number(0), y > number(0));
    const V magnitude = hn::IfThenZeroElse(vanishes, power.value());
    const double bound = is_single ? 87 : 708;
    const auto is_ordinary = hn::And(is_within(a, small * small, large * large),
                                     is_within(exponent.high, -bound, bound));
    return {hn::IfThenElse(is_odd, hn::CopySign(magnitude, x), magnitude),
            hn::Or(vanishes, hn::And(is_ordinary, hn::Or(x > number(0), is_integer)))};
  }

  /// Newton's method for x^(-1/3), which needs no division, and a last step for the root itself.
  static HWY_INLINE Estimate<T> cbrt(V x) {
    const V a = hn::Abs(x);
    // A float's leading 32 bits are nearly its logarithm, which gives a start within 4%.
    const Tag<std::int32_t> words;
    const auto third = hn::ConvertTo(Tag<float>(), hn::BitCast(words, a)) * splat(1.0F / 3);
    V inverse = hn::BitCast(Tag<T>(), hn::Set(words, is_single ? 0x54A2FA8C : 0x553EF0FF) -
                                          hn::ConvertInRangeTo(words, third));
    for (int step = 0; step < (is_single ? 2 : 3); ++step) {
      const V shortfall = hn::NegMulAdd(a * inverse, inverse * inverse, number(1));
      inverse = hn::MulAdd(inverse * number(1.0 / 3), shortfall, inverse);
    }
    const V root = a * inverse * inverse;
    const Word square = product(root, root);
    const V excess = hn::MulAdd(square.low, root, hn::MulSub(square.high, root, a));
    return {hn::CopySign(hn::NegMulAdd(excess, inverse * inverse * number(1.0 / 3), root), x),
            hn::Or(is_within(a, small, large), a == number(0))};
  }

  static HWY_INLINE Estimate<T> hypot(V x, V y) {
    const Word other = product(y, y);
    Word squares = plus(product(x, x), other.high);
    squares.low = squares.low + other.low;
    const Word root = sqrt(squares);
    return {root.high + root.low, is_within(squares.high, small, large * large)};
  }

  /// Exact, while the quotient is an integer that T holds.
  static HWY_INLINE Estimate<T> fmod(V x, V y) {
    const V a = hn::Abs(x), b = hn::Abs(y);
    const V times = hn::Trunc(a / b);
    const V rest = hn::NegMulAdd(times, b, a);
    return {hn::CopySign(hn::IfThenElse(rest < number(0), rest + b, rest), x),
            hn::And(times < number(1 / Limits::epsilon()), b <= number(Limits::max()))};
  }

  static HWY_INLINE Estimate<T> tan(V x) {
    // π/2 in three parts.
    constexpr std::array<T, 3> parts =
        is_single ? std::array<T, 3>{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}
                  : std::array<T, 3>{T(0x1.921fb54442d18p0), T(0x1.1a62633145c07p-54),
                                     T(-0x1.f1976b7ed8fbcp-110)};
    const V a = hn::Abs(x);
    const V k = hn::Round(a * number(2 / std::numbers::pi));
    Word r = plus(product(k, splat(-parts[1])), hn::NegMulAdd(k, splat(parts[0]), a));
    r = normalized({r.high, hn::NegMulAdd(k, splat(parts[2]), r.low)});

    const Word z = product(r.high, r.high);
    const V odd = polynomial(z.high, factorial_series<(is_single ? 4 : 8)>(3));
    const V even = polynomial(z.high, factorial_series<(is_single ? 4 : 8)>(4));
    const Word sine = ordered_sum(r.high, hn::NegMulAdd(r.high * z.high, odd, r.low));
    Word cosine = ordered_sum(number(1), z.high * number(-0.5));
    const V small_terms = hn::MulAdd(z.low, number(-0.5), hn::NegMulAdd(r.high, r.low, cosine.low));
    cosine = ordered_sum(cosine.high, hn::MulAdd(z.high * z.high, even, small_terms));

    const auto is_odd = hn::Round(k * number(0.5)) != k * number(0.5);
    const Word ratio = quotient(choice(is_odd, cosine, sine), choice(is_odd, sine, cosine));
    const V result = ratio.high + ratio.low;
    const V of_magnitude = hn::IfThenElse(is_odd, hn::Neg(result), result);
    return {hn::Xor(of_magnitude, hn::Xor(x, a)), a <= number(is_single ? 1e5 : 1e9)};
  }

  /// A multiple of π/4, plus or minus the arctangent of a number below tan(π/8).
  static HWY_INLINE Estimate<T> atan2(V y, V x) {
    const auto is_steep = hn::Abs(y) > hn::Abs(x);
    const V least = hn::Abs(hn::IfThenElse(is_steep, x, y));
    const V most = hn::Abs(hn::IfThenElse(is_steep, y, x));
    const auto is_turned = least > most * number(std::numbers::sqrt2 - 1);
    const Word t = quotient(ordered_sum(hn::IfThenElseZero(is_turned, hn::Neg(most)), least),
                            ordered_sum(most, hn::IfThenElseZero(is_turned, least)));
    const V z = t.high * t.high;
    const V series = polynomial(hn::Neg(z), odd_reciprocals<(is_single ? 9 : 20)>(3));
    const V tail = hn::NegMulAdd(z, hn::MulAdd(t.high, series, t.low), t.low);

    V quarters = hn::IfThenElseZero(is_turned, number(1));
    quarters = hn::IfThenElse(is_steep, number(2) - quarters, quarters);
    quarters = hn::IfThenElse(hn::IsNegative(x), number(4) - quarters, quarters);
    const V sign = hn::IfThenElse(hn::Xor(is_steep, hn::IsNegative(x)), number(-1), number(1));
    const Word quarter = constant(std::numbers::pi / 4, 3.061616997868383e-17);
    const Word base = product(quarters, quarter.high);
    const Word total = ordered_sum(base.high, sign * t.high);
    const V rest = hn::MulAdd(sign, tail, hn::MulAdd(quarters, quarter.low, base.low + total.low));
    const auto is_ordinary = hn::Or(least == number(0), least >= number(small));
    return {hn::CopySign(total.high + rest, y),
            hn::And(is_ordinary, is_within(most, small, large * 1e-3))};
  }

 private:
  using Limits = std::numeric_limits<T>;
  static constexpr bool is_single = std::is_same_v<T, float>;
  /// The squares of numbers between these are normal, and so are their reciprocals.
  static constexpr double small = is_single ? 1e-18 : 1e-150;
  static constexpr double large = 1 / small;

  struct Word {
    V high;
    V low;
  };

  static HWY_INLINE V number(double x) { return splat(static_cast<T>(x)); }
  /// `rest` is what `x` lacks as a `double`.
  static HWY_INLINE Word constant(double x, double rest) {
    return {number(x), number(x - static_cast<T>(x) + rest)};
  }
  static HWY_INLINE Word choice(hn::Mask<Tag<T>> mask, Word a, Word b) {
    return {hn::IfThenElse(mask, a.high, b.high), hn::IfThenElse(mask, a.low, b.low)};
  }
  /// An odd function that is x near 0, from its value at |x|.
  static HWY_INLINE V unless_tiny(V x, V result) {
    return hn::IfThenElse(hn::Abs(x) < number(1e-10), x, hn::CopySign(result, x));
  }

  /// Exact if a is 0, or has at least b's exponent.
  static HWY_INLINE Word ordered_sum(V a, V b) {
    const V sum = a + b;
    return {sum, b - (sum - a)};
  }
  static HWY_INLINE Word normalized(Word x) { return ordered_sum(x.high, x.low); }
  static HWY_INLINE Word plus(Word a, V b) {
    const V sum = a.high + b;
    const V from_b = sum - a.high;
    return {sum, (a.high - (sum - from_b)) + (b - from_b) + a.low};
  }
  static HWY_INLINE Word product(V a, V b) { return {a * b, hn::MulSub(a, b, a * b)}; }
  static HWY_INLINE Word times(Word a, Word b) {
    const Word main = product(a.high, b.high);
    return {main.high, hn::MulAdd(a.high, b.low, hn::MulAdd(a.low, b.high, main.low))};
  }
  static HWY_INLINE Word quotient(Word a, Word b) {
    const V inverse = number(1) / b.high;
    const V q = a.high * inverse;
    return {q, hn::NegMulAdd(q, b.low, hn::NegMulAdd(q, b.high, a.high) + a.low) * inverse};
  }
  static HWY_INLINE Word sqrt(Word x) {
    const V root = hn::Sqrt(x.high);
    return {root, (hn::NegMulAdd(root, root, x.high) + x.low) / (root + root)};
  }

  /// 1/first, 1/(first + 2) and so on.
  template <std::size_t count>
  static consteval std::array<T, count> odd_reciprocals(int first) {
    std::array<T, count> terms{};
    for (std::size_t i = 0; i < count; ++i) terms[i] = 1 / static_cast<T>(first + 2 * i);
    return terms;
  }
  /// 1/first!, -1/(first + 2)! and so on.
  template <std::size_t count>
  static consteval std::array<T, count> factorial_series(int first) {
    std::array<T, count> terms{};
    double term = 1;
    for (int n = 2; n <= first; ++n) term /= n;
    for (int i = 0, n = first; i < static_cast<int>(count); ++i, n += 2) {
      terms[i] = static_cast<T>(term);
      term /= -(n + 1) * (n + 2);
    }
    return terms;
  }

  /// With x = 2^e m, it is e log 2 + 2 atanh((m - 1) / (m + 1)). `is_extended` gives about ten more
  /// bits, which a power's exponent uses up.
  template <bool is_extended = false>
  static HWY_INLINE Word log(Word x) {
    using Bits = hwy::MakeSigned<T>;
    constexpr int shift = hwy::MantissaBits<T>();
    const auto bits_of = [](V y) PLAIT_LANES { return hn::BitCast(Tag<Bits>(), y); };
    const auto octave = hn::ShiftRight<shift>(bits_of(x.high) - bits_of(number(0.7071)));
    const V scale = hn::BitCast(Tag<T>(), bits_of(number(1)) - hn::ShiftLeft<shift>(octave));
    const Word m{x.high * scale, x.low * scale};
    Word above = ordered_sum(number(1), m.high);
    above.low = above.low + m.low;
    const Word s = quotient(ordered_sum(m.high - number(1), m.low), above);

    Word tail{number(0), number(0)};
    if constexpr (is_extended) {
      const Word z = times(s, s);
      const Word third = constant(1.0 / 3, 1.850371707708594e-17);
      const V rest = z.high * polynomial(z.high, odd_reciprocals<(is_single ? 5 : 11)>(5));
      Word series = ordered_sum(third.high, rest);
      series.low = series.low + third.low;
      tail = times(times(z, s), series);
    } else {
      const V z = s.high * s.high;
      tail.low = s.high * z * polynomial(z, odd_reciprocals<(is_single ? 4 : 10)>(3));
    }
    const V e = hn::ConvertTo(Tag<T>(), octave);
    const Word head = ordered_sum(e * splat(Exponential<T>::ln2_high), s.high + s.high);
    const Word body = ordered_sum(head.high, tail.high + tail.high);
    const V rest = hn::MulAdd(s.low + tail.low, number(2), head.low + body.low);
    return ordered_sum(body.high, hn::MulAdd(e, splat(Exponential<T>::ln2_low), rest));
  }
};

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
