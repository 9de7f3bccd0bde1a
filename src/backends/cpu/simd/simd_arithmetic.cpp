// Tile kernels for the exactly rounded opcodes, and the reductions and prefix scans built on them.

#include <array>
#include <limits>

#include "core/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/simd_arithmetic.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

/// Calls `use(std::integral_constant<Op, op>())` for an opcode that `combine` knows.
template <class Use>
TileKernel visit_combining(Op op, const Use& use) {
  switch (op) {
    case Op::add:
      return use(std::integral_constant<Op, Op::add>());
    case Op::multiply:
      return use(std::integral_constant<Op, Op::multiply>());
    case Op::minimum:
      return use(std::integral_constant<Op, Op::minimum>());
    case Op::maximum:
      return use(std::integral_constant<Op, Op::maximum>());
    default:
      return nullptr;
  }
}

/// As `visit_compute_type`, and also for bytes. A boolean is a `uint8`.
template <class Visitor>
TileKernel visit_lane_type(DType dtype, const Visitor& visitor) {
  if (dtype == int8) return visitor(std::type_identity<std::int8_t>());
  if (dtype == uint8 || dtype == bool_) return visitor(std::type_identity<std::uint8_t>());
  return visit_compute_type(dtype, visitor);
}

template <class T, Op op>
void fold(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::size_t n) {
  const auto* x = static_cast<const T*>(a);
  const T identity = op == Op::add ? T{0} : op == Op::multiply ? T{1} : x[0];
  *static_cast<T*>(out) =
      fold_terms<op>(n, identity, [&](std::size_t i, std::size_t count) PLAIT_LANES {
        return load_lanes(Tag<T>(), x + i, count);
      });
}

template <class T, Op op>
void locate(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::size_t n) {
  const Tag<T> d;
  T extreme;
  fold<T, op>(&extreme, a, nullptr, nullptr, n);
  // Padding comes after the real elements, one of which is a hit.
  for (std::size_t i = 0;; i += lanes<T>) {
    const Vec<T> x = load_lanes(d, static_cast<const T*>(a) + i, n - i);
    auto hits = x == splat(extreme);
    if constexpr (std::is_floating_point_v<T>) hits = hn::Or(hits, hn::IsNaN(x));
    if (hn::AllFalse(d, hits)) continue;
    *static_cast<std::int64_t*>(out) = i + hn::FindKnownFirstTrue(d, hits);
    return;
  }
}

/// A Hillis-Steele scan within one vector: each round doubles the distance between combined lanes.
template <class T, Op op, std::size_t Distance = 1>
HWY_INLINE Vec<T> scan_lanes(Vec<T> x) {
  if constexpr (Distance < lanes<T>) {
    const Tag<T> d;
    const Vec<T> joined = combine<op>(hn::SlideUpLanes(d, x, Distance), x);
    return scan_lanes<T, op, 2 * Distance>(hn::IfThenElse(hn::FirstN(d, Distance), x, joined));
  } else {
    return x;
  }
}

template <class T, Op op>
void scan(void* out, const void* a, const void* b, const void* /*c*/, std::size_t n) {
  const Tag<T> d;
  const auto last = [](Vec<T> x) PLAIT_LANES { return hn::BroadcastLane<lanes<T> - 1>(x); };
  // A sum meets the large earlier total last, so that it is rounded against it only once.
  const Vec<T> before = splat(*static_cast<const T*>(b));
  Vec<T> carry = op == Op::add ? hn::Zero(d) : before;
  for_each_vector<T>(n, [&](std::size_t i, std::size_t count) PLAIT_LANES {
    const Vec<T> own = scan_lanes<T, op>(load_lanes(d, static_cast<const T*>(a) + i, count));
    const Vec<T> result = combine<op>(carry, own);
    store_lanes(op == Op::add ? before + result : result, d, static_cast<T*>(out) + i, count);
    carry = combine<op>(carry, last(own));
  });
}

/// A truth value among numbers of this type.
template <class T>
using FlagFor = std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint32_t>;

template <class T>
void select(void* out, const void* a, const void* b, const void* c, std::size_t n) {
  const Tag<T> d;
  for_each_vector<T>(n, [&](std::size_t i, std::size_t count) PLAIT_LANES {
    const auto flags =
        load_lanes(hn::Rebind<FlagFor<T>, Tag<T>>(), static_cast<const FlagFor<T>*>(a) + i, count);
    Vec<T> condition;
    if constexpr (sizeof(T) == 8) {
      condition = hn::PromoteTo(d, flags);
    } else {
      condition = flags;
    }
    store_lanes(
        hn::IfThenElse(condition == hn::Zero(d), load_lanes(d, static_cast<const T*>(c) + i, count),
                       load_lanes(d, static_cast<const T*>(b) + i, count)),
        d, static_cast<T*>(out) + i, count);
  });
}

/// The lanes past a tile's end hold zeros, which must not divide.
template <class V, class T = hn::TFromV<V>>
HWY_INLINE V quotient(V a, V b) {
  b = hn::IfThenElse(b == splat(T{0}), splat(T{1}), b);
  if constexpr (sizeof(T) == 8) {
    // Most are indices, for which one division of doubles is exact. Below 2^52, adding that puts an
    // integer in a double's low bits.
    if (hn::AllTrue(Tag<T>(), hn::ShiftRight<52>(a | b) == splat(T{0}))) {
      const Vec<double> bias = splat(0x1p52);
      const auto as_double = [&](V x) PLAIT_LANES {
        return hn::Or(hn::BitCast(Tag<double>(), x), bias) - bias;
      };
      return hn::BitCast(Tag<T>(), hn::Xor(hn::Floor(as_double(a) / as_double(b)) + bias, bias));
    }
  }
  return hn::Div(a, b);
}

/// By repeated squaring. Wraps on overflow. A negative power truncates towards zero.
template <class V, class T = hn::TFromV<V>>
HWY_INLINE V integer_power(V base, V exponent) {
  const V zero = splat(T{0}), one = splat(T{1});
  V result = one;
  if constexpr (std::is_signed_v<T>) {
    const auto is_negative = exponent < zero;
    result = hn::IfThenZeroElse(hn::And(is_negative, hn::Abs(base) != one), one);
    exponent = hn::IfThenElse(is_negative, exponent & one, exponent);
  }
  for (; !hn::AllTrue(Tag<T>(), exponent == zero); exponent = hn::ShiftRight<1>(exponent)) {
    result = hn::IfThenElse(hn::TestBit(exponent, one), hn::Mul(result, base), result);
    base = hn::Mul(base, base);
  }
  return result;
}

HWY_INLINE Vec<float> parts_of(Vec<std::uint64_t> z) { return hn::BitCast(Tag<float>(), z); }
HWY_INLINE Vec<std::uint64_t> paired(Vec<float> parts) {
  return hn::BitCast(Tag<std::uint64_t>(), parts);
}

HWY_INLINE Vec<float> complex_product(Vec<float> a, Vec<float> b) {
  return hn::AddSub(hn::DupEven(a) * b, hn::DupOdd(a) * hn::Reverse2(Tag<float>(), b));
}

// clang-format off
template <class T>
TileKernel float_kernel(Op op) {
  using V = Vec<T>;
  switch (op) {
    case Op::divide:   return vectorized<T>([](V a, V b) PLAIT_LANES { return a / b; });
    case Op::mul_add:  return vectorized<T>([](V a, V b, V c) PLAIT_LANES { return hn::MulAdd(a, b, c); });
    case Op::negative: return vectorized<T>([](V a) PLAIT_LANES { return hn::Neg(a); });
    case Op::abs:      return vectorized<T>([](V a) PLAIT_LANES { return hn::Abs(a); });
    case Op::floor:    return vectorized<T>([](V a) PLAIT_LANES { return hn::Floor(a); });
    case Op::ceil:     return vectorized<T>([](V a) PLAIT_LANES { return hn::Ceil(a); });
    case Op::trunc:    return vectorized<T>([](V a) PLAIT_LANES { return hn::Trunc(a); });
    case Op::round:    return vectorized<T>([](V a) PLAIT_LANES { return hn::Round(a); });
    case Op::copysign: return vectorized<T>([](V a, V b) PLAIT_LANES { return hn::CopySign(a, b); });
    case Op::sqrt:     return vectorized<T>([](V a) PLAIT_LANES { return hn::Sqrt(a); });
    case Op::rsqrt:    return vectorized<T>([](V a) PLAIT_LANES { return splat(T{1}) / hn::Sqrt(a); });
    default:           return nullptr;
  }
}

template <class T>
TileKernel integer_kernel(Op op) {
  using V = Vec<T>;
  switch (op) {
    case Op::negative:        return vectorized<T>([](V a) PLAIT_LANES { return splat(T{0}) - a; });
    case Op::bit_and:         return vectorized<T>([](V a, V b) PLAIT_LANES { return a & b; });
    case Op::bit_or:          return vectorized<T>([](V a, V b) PLAIT_LANES { return a | b; });
    case Op::bit_xor:         return vectorized<T>([](V a, V b) PLAIT_LANES { return a ^ b; });
    case Op::raw_left_shift:  return vectorized<T>([](V a, V b) PLAIT_LANES { return hn::Shl(a, b); });
    case Op::raw_right_shift: return vectorized<T>([](V a, V b) PLAIT_LANES { return hn::Shr(a, b); });
    case Op::multiply_high:   return vectorized<T>([](V a, V b) PLAIT_LANES { return hn::MulHigh(a, b); });
    case Op::quotient:        return vectorized<T>([](V a, V b) PLAIT_LANES { return quotient(a, b); });
    case Op::pow:             return vectorized<T>([](V a, V b) PLAIT_LANES { return integer_power(a, b); });
    default:                  return nullptr;
  }
}

template <class T>
TileKernel typed_kernel(Op op) {
  using V = Vec<T>;
  using Flag = FlagFor<T>;
  switch (op) {
    case Op::where:      return select<hwy::MakeUnsigned<T>>;
    case Op::subtract:   return vectorized<T>([](V a, V b) PLAIT_LANES { return a - b; });
    case Op::equal:      return scalarized<T>([](T a, T b) { return Flag{a == b}; });
    case Op::not_equal:  return scalarized<T>([](T a, T b) { return Flag{a != b}; });
    case Op::less:       return scalarized<T>([](T a, T b) { return Flag{a < b}; });
    case Op::less_equal: return scalarized<T>([](T a, T b) { return Flag{a <= b}; });
    default:             break;
  }
  const TileKernel combining = visit_combining(op, []<Op known>(std::integral_constant<Op, known>) {
    return vectorized<T>([](V a, V b) PLAIT_LANES { return combine<known>(a, b); });
  });
  if (combining != nullptr) return combining;
  if constexpr (std::is_floating_point_v<T>) {
    return float_kernel<T>(op);
  } else {
    return integer_kernel<T>(op);
  }
}

/// For 16-bit floats, as they are stored.
TileKernel sign_kernel(Op op) {
  using T = std::uint16_t;
  using V = Vec<T>;
  constexpr T sign = 0x8000;
  switch (op) {
    case Op::negative: return vectorized<T>([](V a) PLAIT_LANES { return a ^ splat(sign); });
    case Op::abs:      return vectorized<T>([](V a) PLAIT_LANES { return hn::AndNot(splat(sign), a); });
    case Op::copysign: return vectorized<T>([](V a, V b) PLAIT_LANES { return hn::BitwiseIfThenElse(splat(sign), b, a); });
    default:           return nullptr;
  }
}

/// For `complex64` as it is stored, two parts to a lane. Every product is rounded, as it is in the
/// expansion into real arithmetic.
TileKernel complex_kernel(Op op) {
  using T = std::uint64_t;
  using V = Vec<T>;
  switch (op) {
    case Op::negative: return vectorized<T>([](V a) PLAIT_LANES { return paired(hn::Neg(parts_of(a))); });
    case Op::add:      return vectorized<T>([](V a, V b) PLAIT_LANES { return paired(parts_of(a) + parts_of(b)); });
    case Op::subtract: return vectorized<T>([](V a, V b) PLAIT_LANES { return paired(parts_of(a) - parts_of(b)); });
    case Op::multiply: return vectorized<T>([](V a, V b) PLAIT_LANES { return paired(complex_product(parts_of(a), parts_of(b))); });
    default:           return nullptr;
  }
}
// clang-format on

}  // namespace

TileKernel find_arithmetic(Op op, DType operand) {
  if (operand == float16 || operand == bfloat16) return sign_kernel(op);
  if (operand == complex64) return complex_kernel(op);
  return visit_lane_type(operand,
                         [&]<class T>(std::type_identity<T>) { return typed_kernel<T>(op); });
}

TileKernel find_multiply_then_add(DType dtype) {
  return visit_compute_type(dtype, []<class T>(std::type_identity<T>) {
    return vectorized<T>([](Vec<T> a, Vec<T> b, Vec<T> c)
                             PLAIT_LANES { return hn::Mul(a, b) + c; });
  });
}

template <class T>
TileKernel streaming_twin(TileKernel kernel) {
  using V = Vec<T>;
  constexpr auto stream = [](auto f) { return vectorized<T, Stores::streamed>(f); };
  const std::array<std::pair<TileKernel, TileKernel>, 6> twins{{
      {typed_kernel<T>(Op::add), stream([](V a, V b) PLAIT_LANES { return a + b; })},
      {typed_kernel<T>(Op::subtract), stream([](V a, V b) PLAIT_LANES { return a - b; })},
      {typed_kernel<T>(Op::multiply), stream([](V a, V b) PLAIT_LANES { return a * b; })},
      {typed_kernel<T>(Op::divide), stream([](V a, V b) PLAIT_LANES { return a / b; })},
      {typed_kernel<T>(Op::mul_add),
       stream([](V a, V b, V c) PLAIT_LANES { return hn::MulAdd(a, b, c); })},
      {find_multiply_then_add(dtype_of<T>),
       stream([](V a, V b, V c) PLAIT_LANES { return hn::Mul(a, b) + c; })},
  }};
  for (const auto& [cached, streamed] : twins) {
    if (cached == kernel) return streamed;
  }
  return nullptr;
}

TileKernel find_streaming_twin(TileKernel kernel) {
  const TileKernel single = streaming_twin<float>(kernel);
  return single != nullptr ? single : streaming_twin<double>(kernel);
}

TileKernel find_fold(Op op, DType dtype) {
  return visit_lane_type(dtype, [&]<class T>(std::type_identity<T>) {
    return visit_combining(op, []<Op known>(std::integral_constant<Op, known>) -> TileKernel {
      return fold<T, known>;
    });
  });
}

TileKernel find_locate(Op op, DType dtype) {
  return visit_lane_type(dtype, [&]<class T>(std::type_identity<T>) -> TileKernel {
    return op == Op::minimum ? locate<T, Op::minimum> : locate<T, Op::maximum>;
  });
}

TileKernel find_scan(Op op, DType dtype) {
  return visit_compute_type(dtype, [&]<class T>(std::type_identity<T>) {
    return visit_combining(op, []<Op known>(std::integral_constant<Op, known>) -> TileKernel {
      return scan<T, known>;
    });
  });
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_arithmetic);
HWY_EXPORT(find_multiply_then_add);
HWY_EXPORT(find_streaming_twin);
HWY_EXPORT(find_fold);
HWY_EXPORT(find_locate);
HWY_EXPORT(find_scan);
HWY_EXPORT(target_name);

TileKernel arithmetic_kernel(Op op, DType operand) {
  return HWY_DYNAMIC_DISPATCH(find_arithmetic)(op, operand);
}
TileKernel multiply_then_add_kernel(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_multiply_then_add)(dtype);
}
TileKernel streaming_variant_of(TileKernel kernel) {
  return HWY_DYNAMIC_DISPATCH(find_streaming_twin)(kernel);
}
TileKernel fold_kernel(Op op, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_fold)(op, dtype); }
TileKernel locate_kernel(Op op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_locate)(op, dtype);
}
TileKernel scan_kernel(Op op, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_scan)(op, dtype); }
const char* simd_level() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace plait::detail::cpu
#endif
