// The opcodes that the language lacks.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

template <class T>
inline T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
inline T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

inline float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// The rough functions are short, free of branches and good to about 17 bits. They serve results
// that are then rounded to far fewer.

inline float rough_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
  return x;
}

// The divisor must be at least 1.
inline float rough_quotient(float a, float b) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
  return a * b;
}

inline uint32 multiply_high(uint32 a, uint32 b) { return __umulhi(a, b); }
inline uint64 multiply_high(uint64 a, uint64 b) { return __umul64hi(a, b); }
inline float power(float a, float b) { return pow(a, b); }
inline double power(double a, double b) { return pow(a, b); }

template <class T>
inline T power(T base, T exponent) {
  if (T(-1) < 0 && int64(exponent) < 0 && base != 1 && base != T(-1)) return 0;
  uint64 result = 1;
  for (uint64 square = base, bits = exponent; bits != 0; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return T(result);
}

}  // namespace plait::kernels
