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
