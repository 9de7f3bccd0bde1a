// Arithmetic on pairs of `bfloat16`. Before Hopper there is only the fused multiply-add.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"

namespace plait::kernels::bf16x2 {

constexpr uint32 power_of_two(int exponent) { return ((127 + exponent) << 7) * 0x10001; }

inline uint32 fma(uint32 a, uint32 b, uint32 c) {
  uint32 result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}
inline uint32 multiply(uint32 a, uint32 b) { return fma(a, b, 0x80008000); }

// One half in both. Written so, it becomes a free modifier of the instruction that reads it.
inline uint32 broadcast(uint32 pair, bool is_high) {
  uint16 low, high;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(is_high ? high : low));
  return pair;
}

// NaN counts as the smaller. `a` must not be negative.
inline uint32 larger_magnitudes(uint32 a, uint32 b) {
  asm("{ .reg .b32 size; abs.bf16x2 size, %1; max.bf16x2 %0, %0, size; }" : "+r"(a) : "r"(b));
  return a;
}

}  // namespace plait::kernels::bf16x2
