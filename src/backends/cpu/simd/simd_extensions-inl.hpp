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

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
