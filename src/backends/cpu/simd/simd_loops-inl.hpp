// Loops over tiles, and loads and stores of narrow floats. Highway includes this once for each
// target.

#if defined(PLAIT_SIMD_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_LOOPS_INL
#undef PLAIT_SIMD_LOOPS_INL
#else
#define PLAIT_SIMD_LOOPS_INL
#endif

#include <hwy/highway.h>

#include "backends/cpu/simd/simd.hpp"

// Lambdas do not inherit their function's instruction set on every compiler.
#define PLAIT_LANES HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
inline constexpr std::int64_t lanes = hn::MaxLanes(Tag<T>());

template <class T>
HWY_INLINE Vec<T> splat(T value) {
  return hn::Set(Tag<T>(), value);
}

/// A whole vector, or its first `count` lanes and zeros.
template <class D>
HWY_INLINE hn::Vec<D> load_lanes(D d, const void* source, std::size_t count) {
  const auto* elements = static_cast<const hn::TFromD<D>*>(source);
  return count >= hn::Lanes(d) ? hn::LoadU(d, elements) : hn::LoadN(d, elements, count);
}

template <class D>
HWY_INLINE void store_lanes(hn::Vec<D> v, D d, void* destination, std::size_t count) {
  auto* elements = static_cast<hn::TFromD<D>*>(destination);
  if (count >= hn::Lanes(d)) {
    hn::StoreU(v, d, elements);
  } else {
    hn::StoreN(v, d, elements, count);
  }
}

/// Calls `body(i, count)` for each vector of a tile. In all but the last call `count` is a
/// constant, so the remainder costs the main loop nothing and runs the same arithmetic.
template <class T, class Body>
HWY_INLINE void for_each_vector(std::size_t n, const Body& body) {
  constexpr auto width = static_cast<std::size_t>(lanes<T>);
  std::size_t i = 0;
  HWY_UNROLL(2)
  for (; i + width <= n; i += width) body(i, width);
  if (i < n) body(i, n - i);
}

enum class Stores : std::uint8_t { cached, streamed };

/// The tile kernel of a stateless function of one to three vectors of `T`.
template <class T, Stores stores = Stores::cached, class F>
TileKernel vectorized(F /*f*/) {
  return [](void* out, const void* a, const void* b, const void* c, std::size_t n) HWY_ATTR {
    const auto result = [&](std::size_t i, std::size_t count) PLAIT_LANES {
      const auto operand = [&](const void* tile) PLAIT_LANES {
        return load_lanes(Tag<T>(), static_cast<const T*>(tile) + i, count);
      };
      if constexpr (requires(Vec<T> v) { F()(v); }) {
        return F()(operand(a));
      } else if constexpr (requires(Vec<T> v) { F()(v, v); }) {
        return F()(operand(a), operand(b));
      } else {
        return F()(operand(a), operand(b), operand(c));
      }
    };
    constexpr auto width = static_cast<std::size_t>(lanes<T>);
    T* results = static_cast<T*>(out);
    std::size_t i = 0;
    if constexpr (stores == Stores::streamed) {
      // Memory is fastest when the streams advance a line at a time.
      for (; i + width <= n; i += width) hn::Stream(result(i, width), Tag<T>(), results + i);
    } else {
      // Four results are computed before any is stored, which lets the compiler interleave them.
      for (; i + 4 * width <= n; i += 4 * width) {
        const Vec<T> four[] = {result(i, width), result(i + width, width),
                               result(i + 2 * width, width), result(i + 3 * width, width)};
        for (std::size_t j = 0; j < 4; ++j) hn::StoreU(four[j], Tag<T>(), results + i + j * width);
      }
    }
    for (; i < n; i += width) store_lanes(result(i, n - i), Tag<T>(), results + i, n - i);
  };
}

/// The tile kernel of a stateless function of one or two scalars, which the compiler may vectorize.
template <class T, class F>
TileKernel scalarized(F /*f*/) {
  return [](void* out, const void* a, const void* b, const void* /*c*/, std::size_t n) HWY_ATTR {
    const auto* x = static_cast<const T*>(a);
    const auto* y = static_cast<const T*>(b);
    for (std::size_t i = 0; i < n; ++i) {
      if constexpr (std::is_invocable_v<F, T>) {
        static_cast<std::invoke_result_t<F, T>*>(out)[i] = F()(x[i]);
      } else {
        static_cast<std::invoke_result_t<F, T, T>*>(out)[i] = F()(x[i], y[i]);
      }
    }
  };
}

/// Each round of interleaving moves one bit of the lane number into the vector number.
template <class D, std::size_t Width>
HWY_INLINE void transpose_square(D d, hn::Vec<D> (&rows)[Width]) {
  HWY_UNROLL(4)
  for (std::size_t round = 1; round < Width; round *= 2) {
    hn::Vec<D> mixed[Width];
    HWY_UNROLL(8)
    for (std::size_t i = 0; i < Width / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(d, rows[i], rows[i + Width / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(d, rows[i], rows[i + Width / 2]);
    }
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < Width; ++i) rows[i] = mixed[i];
  }
}

/// `add`, `multiply`, `minimum` or `maximum`.
template <Op op, class V>
HWY_INLINE V combine(V a, V b) {
  if constexpr (op == Op::add) {
    return a + b;
  } else if constexpr (op == Op::multiply) {
    return hn::Mul(a, b);
  } else {
    const V extreme = op == Op::minimum ? hn::Min(a, b) : hn::Max(a, b);
    if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
      return hn::IfThenElse(hn::IsEitherNaN(a, b), a + b, extreme);
    } else {
      return extreme;
    }
  }
}

/// Combines the `n` elements whose vectors `term(i, count)` gives, in an order that only n decides.
template <Op op, class T, class Term>
HWY_INLINE T fold_terms(std::size_t n, T identity, const Term& term) {
  const Tag<T> d;
  constexpr std::size_t width = lanes<T>;
  // Four chains hide the latency of each step.
  Vec<T> chains[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
  [[maybe_unused]] bool has_nan = false;
  std::size_t i = 0;
  for (; i + 4 * width <= n; i += 4 * width) {
    const Vec<T> next[] = {term(i, width), term(i + width, width), term(i + 2 * width, width),
                           term(i + 3 * width, width)};
    if constexpr (std::is_floating_point_v<T> && (op == Op::minimum || op == Op::maximum)) {
      // One test for NaN serves four vectors.
      if (HWY_LIKELY(!has_nan && hn::AllFalse(d, hn::Or(hn::IsEitherNaN(next[0], next[1]),
                                                        hn::IsEitherNaN(next[2], next[3]))))) {
        for (std::size_t j = 0; j < 4; ++j)
          chains[j] = op == Op::minimum ? hn::Min(chains[j], next[j]) : hn::Max(chains[j], next[j]);
        continue;
      }
      has_nan = true;
    }
    for (std::size_t j = 0; j < 4; ++j) chains[j] = combine<op>(chains[j], next[j]);
  }
  for (; i < n; i += width) {
    const auto is_inside = hn::FirstN(d, std::min(n - i, width));
    chains[0] = combine<op>(chains[0], hn::IfThenElse(is_inside, term(i, n - i), splat(identity)));
  }
  Vec<T> total = combine<op>(combine<op>(chains[0], chains[1]), combine<op>(chains[2], chains[3]));
  HWY_UNROLL(6)
  for (std::size_t half = width / 2; half > 0; half /= 2) {
    total = combine<op>(total, hn::SlideDownLanes(d, total, half));
  }
  return hn::GetLane(total);
}

/// How a narrow float's fields relate to those of `float`.
template <class Narrow>
struct Fields {
  static constexpr FloatFormat format = Narrow::format;
  using Bits = decltype(Narrow::bits);
  using BitsTag = hn::Rebind<Bits, Tag<float>>;

  static constexpr int shift = 23 - format.mantissa_bits;
  static constexpr int sign_shift = 31 - format.exponent_bits - format.mantissa_bits;
  static constexpr std::uint32_t magnitude_mask = 0x7FFFFFFFU >> sign_shift;
  static constexpr std::uint32_t smallest_normal = 1U << format.mantissa_bits;
  /// Infinity, or the largest number of a format without one.
  static constexpr std::uint32_t overflow =
      magnitude_mask + 1 - (format.has_infinity ? smallest_normal : 2);
  /// The difference of the exponent biases, in `float`'s exponent field.
  static constexpr std::uint32_t rebias = (128U - (1U << (format.exponent_bits - 1))) << 23;
  /// The float whose last place is the format's smallest subnormal.
  static constexpr std::uint32_t subnormal_scale = rebias + ((shift + 1U) << 23);
};

inline constexpr bool has_float16_instructions =
    (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_ARCH_ARM_A64;

/// FP8 codes by way of `float16`, which has their subnormals.
template <class Stored, class Codes>
HWY_INLINE Vec<float> widen_float8(Codes codes) {
  const hn::Rebind<std::int16_t, Tag<float>> d16;
  const auto as_halves = [](auto bits) PLAIT_LANES {
    return hn::PromoteTo(Tag<float>(), hn::BitCast(hn::Rebind<hwy::float16_t, Tag<float>>(), bits));
  };
  const auto extended =
      hn::PromoteTo(d16, hn::BitCast(hn::Rebind<std::int8_t, Tag<float>>(), codes));
  if constexpr (Stored::format.exponent_bits == 5) {
    return as_halves(hn::ShiftLeft<8>(extended));
  } else {
    // The top bit of the exponent holds a copy of the sign. It must be set for NaN only, which is
    // the one code whose successor carries into that bit.
    const auto bits = hn::ShiftLeft<7>(extended);
    const auto successor = bits + hn::Set(d16, 0x80);
    return as_halves(bits ^ (successor & hn::Set(d16, 0x4000))) * splat(256.0F);
  }
}

/// Up to a vector of stored floats, in their compute type.
template <class Stored>
HWY_INLINE auto load_floats(const Stored* source, std::size_t count) {
  if constexpr (std::is_floating_point_v<Stored>) {
    return load_lanes(Tag<Stored>(), source, count);
  } else {
    using F = Fields<Stored>;
    const Tag<float> d;
    const Tag<std::uint32_t> du;
    const auto stored = load_lanes(typename F::BitsTag(), source, count);
    if constexpr (std::is_same_v<Stored, Float16> && has_float16_instructions) {
      return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, Tag<float>>(), stored));
    } else if constexpr (sizeof(Stored) == 1 && has_float16_instructions) {
      return widen_float8<Stored>(stored);
    } else if constexpr (F::rebias == 0) {
      return hn::BitCast(d, hn::ShiftLeft<F::shift>(hn::PromoteTo(du, stored)));
    } else {
      const auto code = hn::PromoteTo(du, stored);
      const auto magnitude = code & splat(F::magnitude_mask);
      const auto scale = splat(F::subnormal_scale);
      const auto subnormal =
          hn::BitCast(du, hn::BitCast(d, scale | magnitude) - hn::BitCast(d, scale));
      auto bits = hn::ShiftLeft<F::shift>(magnitude) + splat(F::rebias);
      bits = hn::IfThenElse(magnitude < splat(F::smallest_normal), subnormal, bits);
      const auto is_special = magnitude > splat(F::overflow - (F::format.has_infinity ? 1 : 0));
      bits = hn::IfThenElse(is_special, bits | splat(0x7F800000U), bits);
      return hn::BitCast(d, bits | hn::ShiftLeft<F::sign_shift>(code ^ magnitude));
    }
  }
}

/// Rounds up to a vector of floats to nearest even and stores them.
template <class Narrow>
HWY_INLINE void store_floats(Vec<float> x, Narrow* destination, std::size_t count) {
  using F = Fields<Narrow>;
  const typename F::BitsTag dn;
  if constexpr (std::is_same_v<Narrow, Float16> && has_float16_instructions) {
    const auto halves = hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag<float>>(), x);
    store_lanes(hn::BitCast(dn, halves), dn, destination, count);
  } else {
    const Tag<std::uint32_t> du;
    const auto bits = hn::BitCast(du, hn::Abs(x));
    const auto last_kept_bit = hn::ShiftRight<F::shift>(bits) & splat(1U);
    auto code = hn::ShiftRight<F::shift>(bits + last_kept_bit +
                                         splat((1U << (F::shift - 1)) - 1 - F::rebias));
    if constexpr (F::rebias != 0) {
      // Adding the scale makes the hardware round at the subnormals' last place.
      const auto scale = splat(F::subnormal_scale);
      const auto subnormal = hn::BitCast(du, hn::Abs(x) + hn::BitCast(Tag<float>(), scale)) - scale;
      code = hn::IfThenElse(bits < splat(F::rebias + (1U << 23)), subnormal, code);
      code = hn::Min(code, splat(F::overflow));
    }
    code = hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(x)), splat(F::magnitude_mask), code);
    const auto sign = hn::ShiftRight<F::sign_shift>(hn::BitCast(du, x) ^ bits);
    store_lanes(hn::TruncateTo(dn, code | sign), dn, destination, count);
  }
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
