// The element types that the language lacks, and conversions to and from their compute types.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

struct float16 {
  uint16 bits;
};

struct bfloat16 {
  uint16 bits;
};

template <int MantissaBits, bool HasInfinity>
struct Float8 {
  static constexpr int shift = 23 - MantissaBits;
  static constexpr uint32 smallest_normal = 1U << MantissaBits;
  // Infinity, or the largest number of a format without one.
  static constexpr uint32 overflow = 128 - (HasInfinity ? smallest_normal : 2);
  // The difference of the exponent biases, in the exponent field of a float.
  static constexpr uint32 rebias = (128U - (64U >> MantissaBits)) << 23;
  // The float whose last place is the smallest subnormal.
  static constexpr uint32 subnormal_scale = rebias + ((shift + 1U) << 23);

  uint8 bits;
};
using float8_e4m3fn = Float8<3, false>;
using float8_e5m2 = Float8<2, true>;

template <class Part>
struct alignas(2 * sizeof(Part)) Complex {
  Part real, imag;
};
using complex64 = Complex<float>;
using complex128 = Complex<double>;

struct boolean {
  uint8 byte;
};

template <class To, class From>
inline To bitcast(From x) {
  To result;
  memcpy(&result, &x, sizeof result);
  return result;
}

// `decode` takes a stored element to its compute type, and `encode` takes it back.

template <class T>
inline T decode(T x) {
  return x;
}
inline uint32 decode(boolean x) { return x.byte != 0; }
inline float decode(bfloat16 x) { return __uint_as_float(uint32(x.bits) << 16); }

inline float decode(float16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

// FP8 is decoded by way of `float16`, whose upper byte one of the two formats is.
inline float decode(float8_e5m2 x) { return decode(float16{uint16(x.bits << 8)}); }

inline float decode(float8_e4m3fn x) {
#if __CUDA_ARCH__ >= 890
  uint32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(uint16(x.bits)));
  return decode(float16{uint16(pair)});
#else
  const uint32 magnitude = x.bits & 127;
  const uint32 bits = magnitude == 127 ? 0x7E00 : magnitude << 7;
  return 256 * decode(float16{uint16(bits | (x.bits & 128U) << 8)});
#endif
}

template <class Stored, class T>
inline void encode_to(Stored& out, T x) {
  out = Stored(x);
}
inline void encode_to(boolean& out, uint32 x) { out.byte = x; }
inline void encode_to(float16& out, float x) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out.bits) : "f"(x));
}
inline void encode_to(bfloat16& out, float x) {
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(out.bits) : "f"(x));
}

template <int M, bool HasInfinity>
inline void encode_to(Float8<M, HasInfinity>& out, float x) {
#if __CUDA_ARCH__ >= 890
  // The compiler takes the pair's upper byte for zero, so it must be.
  uint16 pair;
  if constexpr (HasInfinity) {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(x));
    // The instruction saturates where rounding gives infinity, which is the next code.
    pair += fabs(x) >= 61440;
  } else {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(x));
  }
  out.bits = pair;
#else
  using F = Float8<M, HasInfinity>;
  const uint32 bits = __float_as_uint(x) & 0x7FFFFFFF;
  uint32 code =
      (bits + (bits >> F::shift & 1) + (1U << (F::shift - 1)) - 1 - F::rebias) >> F::shift;
  if (bits < F::rebias + (1U << 23)) {
    // Adding the scale makes the hardware round at the last place of the subnormals.
    code = __float_as_uint(fabs(x) + __uint_as_float(F::subnormal_scale)) - F::subnormal_scale;
  }
  code = x != x ? 127 : min(code, F::overflow);
  out.bits = code | (__float_as_uint(x) >> 24 & 128);
#endif
}

template <class Stored, class T>
inline Stored encode(T x) {
  Stored result;
  encode_to(result, x);
  return result;
}

// The value that x has once it has been stored.
template <class Stored, class T>
inline auto rounded_to(T x) {
  return decode(encode<Stored>(x));
}

// Converting a pair is several times as fast as converting one number, and needs no shift.
template <>
inline auto rounded_to<bfloat16>(float x) {
  uint32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(x));
  return __uint_as_float(pair);
}

}  // namespace plait::kernels
