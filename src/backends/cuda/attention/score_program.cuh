// What the code that `score_source.hpp` generates is made of.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"

namespace plait::kernels {

// What the score program makes of one scaled product. Its constants cost nothing.
struct Score {
  // The gradient of the scaled product, from P, dP and the row sum D of O ∘ dO.
  float gradient(float probability, float dp, float delta) const {
    return probability * fmaf(dropout, dp, -delta) * derivative;
  }

  // It is -infinity if the key is hidden.
  float value;
  // What multiplies the weight after the softmax.
  float dropout = 1;
  // Backward only: of `value` by the scaled product.
  float derivative = 1;
};

// The loads are not volatile, so the compiler shares those that a row or a column repeats.
template <class T>
inline auto table_element(uint64 table, int offset) {
  const T* address = reinterpret_cast<const T*>(table) + offset;
  uint64 bits;
  if constexpr (sizeof(T) == 8) {
    asm("ld.global.nc.b64 %0, [%1];" : "=l"(bits) : "l"(address));
  } else {
    uint32 word;
    asm("ld.global.nc.u%2 %0, [%1];" : "=r"(word) : "l"(address), "n"(8 * sizeof(T)));
    bits = word;
  }
  return decode(bitcast<T>(bits));
}

constexpr float LOG2_E = 1.44269504F;

// These are one or two instructions each, for scores whose weights are rounded to 16 bits.

inline float exp2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float tanh_approx(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float divide_approx(float a, float b) {
  asm("rcp.approx.f32 %0, %0;" : "+f"(b));
  return a * b;
}

}  // namespace plait::kernels
