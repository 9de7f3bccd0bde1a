// Converts narrow keys and values to the tensor cores' operand types, exactly and two at a time.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"

namespace plait::kernels {

template <class A, class B>
constexpr bool IS_SAME = false;
template <class T>
constexpr bool IS_SAME<T, T> = true;

// Two elements in the low bits of a register, the first one lowest. Higher bits are ignored.
template <class T>
struct ElementPair {
  uint32 bits;
};
template <>
struct ElementPair<float> {
  float first, second;
};

inline ElementPair<float16> to_halves(ElementPair<float8_e5m2> pair) {
  return {__byte_perm(pair.bits, 0, 0x1404)};
}

inline ElementPair<float16> to_halves(ElementPair<float8_e4m3fn> pair) {
  uint32 halves;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(uint16(pair.bits)));
#else
  // The fields move into place, and a product by 256 corrects the exponent's bias. Only the NaN's
  // magnitude carries into the exponent's top bit.
  const uint32 bytes = __byte_perm(pair.bits, 0, 0x1404), magnitudes = bytes >> 1 & 0x3F803F80;
  halves = (bytes & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
  asm("mul.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(0x5C005C00));
#endif
  return {halves};
}

// The byte x + 128 in the mantissa of 1,024 makes the number x + 1,152.
inline ElementPair<float16> to_halves(ElementPair<int8> pair) {
  uint32 halves = __byte_perm(pair.bits, 0x64, 0x4140) ^ 0x00800080;
  asm("sub.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(0x64806480));
  return {halves};
}

// `To` must hold the values exactly.
template <class To, class From>
inline ElementPair<To> widen(ElementPair<From> pair) {
  if constexpr (IS_SAME<To, From>) {
    return pair;
  } else if constexpr (sizeof(From) == 1) {
    return widen<To>(to_halves(pair));
  } else if constexpr (IS_SAME<To, float>) {
    return {decode(From{uint16(pair.bits)}), decode(From{uint16(pair.bits >> 16)})};
  } else {
    static_assert(IS_SAME<To, bfloat16>);
    const auto [first, second] = widen<float>(pair);
    return {__byte_perm(__float_as_uint(first), __float_as_uint(second), 0x7632)};
  }
}

}  // namespace plait::kernels
