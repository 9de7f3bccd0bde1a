// The instructions of `Extensions`. They are assembly, so that a target needs no twin that differs
// only in having them. Highway includes this once for each target.

#if defined(PLAIT_SIMD_EXTENSIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_EXTENSIONS_INL
#undef PLAIT_SIMD_EXTENSIONS_INL
#else
#define PLAIT_SIMD_EXTENSIONS_INL
#endif

#include "backends/cpu/runtime/extensions.hpp"
#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

inline constexpr bool may_have_byte_dots =
    (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON);

/// Adds to each lane the dot product of its four bytes in a and b. On x86, a's are unsigned.
template <class V>
HWY_INLINE V add_byte_dots([[maybe_unused]] V a, [[maybe_unused]] V b, V sums) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(a.raw), "x"(b.raw));
#elif HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON
  asm(".arch_extension dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums.raw)
      : "w"(a.raw), "w"(b.raw));
#else
  static_assert(sizeof(V) == 0, "this target has no such instruction");
#endif
  return sums;
}

inline constexpr bool may_have_byte_matrices = HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON;

// With i8mm, the sums of two rows and four columns are two vectors: a 2 × 2 block each.

/// Two neighbouring words of each of two rows.
template <class D>
HWY_INLINE auto load_row_pair(D d, const hn::TFromD<D>* upper, const hn::TFromD<D>* lower) {
  const hn::Half<D> half;
  return hn::Combine(d, hn::LoadU(half, lower), hn::LoadU(half, upper));
}

/// Adds to two blocks the products of a row pair with two words of each column.
template <class V>
HWY_INLINE void add_byte_matrices([[maybe_unused]] V rows, [[maybe_unused]] V first,
                                  [[maybe_unused]] V second, [[maybe_unused]] V& left,
                                  [[maybe_unused]] V& right) {
#if HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON
  const auto add = [&](V columns, V& sums) PLAIT_LANES {
    asm(".arch_extension i8mm\n\tsmmla %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(rows.raw), "w"(columns.raw));
  };
  add(hn::InterleaveLower(hn::DFromV<V>(), first, second), left);
  add(hn::InterleaveUpper(hn::DFromV<V>(), first, second), right);
#else
  static_assert(sizeof(V) == 0, "this target has no such instruction");
#endif
}

/// Turns two blocks into two rows, or the other way.
template <class V>
HWY_INLINE void exchange_halves(V& first, V& second) {
  const hn::DFromV<V> d;
  const V lower_halves = hn::ConcatLowerLower(d, second, first);
  second = hn::ConcatUpperUpper(d, second, first);
  first = lower_halves;
}

#if HWY_TARGET == HWY_AVX3
/// Adds to each lane the dot product of its two `bfloat16` in a and b. Subnormals count as zero.
HWY_INLINE Vec<float> add_bfloat16_dots(Vec<float> a, Vec<float> b, Vec<float> sums) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  return sums;
}

/// Rounds two vectors to `bfloat16`, one after the other. Subnormals become zero. It needs
/// `Extensions::bfloat16_dots` or AMX.
HWY_INLINE Vec<std::uint32_t> bfloat16_run(Vec<float> low, Vec<float> high) {
  Vec<std::uint32_t> words;
  asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(words.raw) : "v"(high.raw), "v"(low.raw));
  return words;
}

/// The same, but side by side in each lane.
HWY_INLINE Vec<std::uint32_t> bfloat16_pairs(Vec<float> even, Vec<float> odd) {
  const Tag<std::uint16_t> d;
  const auto halves = hn::BitCast(d, bfloat16_run(even, odd));
  const auto place = hn::Iota(d, 0);
  const auto source = hn::ShiftRight<1>(place) | hn::ShiftLeft<4>(place & hn::Set(d, 1));
  return hn::BitCast(Tag<std::uint32_t>(),
                     hn::TableLookupLanes(halves, hn::IndicesFromVec(d, source)));
}
#endif

/// Returns `visitor(std::bool_constant<whether add_byte_dots may be used>())`.
template <class Visitor>
auto visit_byte_dots(const Visitor& visitor) {
  if constexpr (may_have_byte_dots) {
    if (extensions().byte_dots) return visitor(std::true_type());
  }
  return visitor(std::false_type());
}

/// The same for `add_byte_matrices`, given the answer for `add_byte_dots`.
template <bool has_dots, class Visitor>
auto visit_byte_matrices(const Visitor& visitor) {
  if constexpr (has_dots && may_have_byte_matrices) {
    if (extensions().byte_matrices) return visitor(std::true_type());
  }
  return visitor(std::false_type());
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
