// From a product q·k to its softmax weight, the same in the forward and the backward pass.
//
// `Config` has:
//   HAS_MASK, Mask  whether there is a mask tensor, and its type: `boolean` or an additive bias
//   IS_PRESCALED    whether scores are scaled and masked first, so that the row max is subtracted
//                   exactly. Otherwise one multiply-add scales a score and subtracts the row max.

#pragma once

#include "backends/cuda/attention/sequence.cuh"

namespace plait::kernels {

template <class T>
constexpr bool IS_BFLOAT16 = false;
template <>
constexpr bool IS_BFLOAT16<bfloat16> = true;

constexpr float LOG2_E = 1.44269504F;
inline float infinity() { return __int_as_float(0x7F800000); }

inline float exp2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Whether a row max is too large for one multiply-add to subtract, or to share one float with the
// row sum: either would round the weights by about as much as storing them does.
template <class Config>
inline bool needs_exact_shift(float row_max) {
  constexpr float limit = IS_BFLOAT16<typename Config::Element> ? 8192 : 2048;
  return !Config::IS_PRESCALED && fabsf(row_max) > limit && row_max != -infinity();
}

template <class Config>
inline float shifted_exp(float score, float shift, float scale) {
  return exp2_approx(Config::IS_PRESCALED ? (score - shift) * LOG2_E
                                          : fma(score, scale * LOG2_E, -shift));
}

inline float apply_mask(float score, boolean keeps) { return decode(keeps) ? score : -infinity(); }
template <class T>
inline float apply_mask(float score, T bias) {
  return decode(bias) == -infinity() ? -infinity() : score + decode(bias);
}

// Scales a score and applies the mask tensor. Causal masks and windows are the caller's.
template <class Config>
inline float prescale(const AttentionParams& params, const Sequence<Config>& sequence, float score,
                      int head, int query, int key) {
  const float scaled = score * params.scale;
  if (!Config::HAS_MASK || query >= sequence.queries || key >= sequence.keys) return scaled;
  const int64* strides = params.mask_strides;
  return apply_mask(scaled, static_cast<const typename Config::Mask*>(
                                params.mask)[sequence.batch * strides[0] + head * strides[1] +
                                             query * strides[2] + key * strides[3]]);
}

}  // namespace plait::kernels
