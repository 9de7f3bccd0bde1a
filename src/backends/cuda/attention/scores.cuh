// From a product q·k to its softmax weight, the same in the forward and the backward pass.
//
// `Config` has what `sequence.cuh` and `score_source.hpp` list, and:
//   HAS_MASK, Mask  whether there is a mask tensor, and its type: `boolean` or an additive bias
//   IS_PRESCALED    whether scores are scaled and masked first, so that the row max is subtracted
//                   exactly. Otherwise one multiply-add scales a score and subtracts the row max.

#pragma once

#include "backends/cuda/attention/score_program.cuh"
#include "backends/cuda/attention/sequence.cuh"
#include "backends/cuda/attention/widen.cuh"

namespace plait::kernels {

inline float infinity() { return __int_as_float(0x7F800000); }

// Whether a row max is too large for one multiply-add to subtract, or to share one float with the
// row sum: either would round the weights by about as much as storing them does.
template <class Config>
inline bool needs_exact_shift(float row_max) {
  constexpr float limit = IS_SAME<typename Config::Element, bfloat16> ? 8192 : 2048;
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

// The element of the mask for a valid query and key.
template <class Config>
inline auto mask_at(const AttentionParams& params, int batch, int head, int query, int key) {
  const int64* strides = params.mask_strides;
  const int64 row =
      batch * strides[0] + (Config::MASKS_KEYS ? 0 : head * strides[1] + query * strides[2]);
  return static_cast<const typename Config::Mask*>(params.mask)[row + key * strides[3]];
}

template <class Config>
inline float scaled_by_head(float scale, const HeadScales& scales, int kv_head) {
  return Config::IS_PAGED && scales.data != nullptr ? scale * scales.data[kv_head * scales.stride]
                                                    : scale;
}
// What multiplies the products q·k of one head of K.
template <class Config>
inline float score_scale(const AttentionParams& params, int kv_head) {
  return scaled_by_head<Config>(params.scale, params.k_scales, kv_head);
}
// What multiplies the results of one head of V.
template <class Config>
inline float value_scale(const AttentionParams& params, int kv_head) {
  return scaled_by_head<Config>(Config::IS_PAGED ? params.value_scale : 1, params.v_scales,
                                kv_head);
}

// Runs the score program on a scaled product, and applies the mask tensor. Causal masks and windows
// are the caller's.
template <bool AppliesMask = true, class Config>
inline Score final_score(const AttentionParams& params, const Sequence<Config>& sequence,
                         float scaled, int head, int query, int key) {
  const auto& arguments = reinterpret_cast<const AttentionArguments<Config::SCORE_WORDS>&>(params);
  Score score = Config::score_program(arguments.score_words, scaled, sequence.number, head, query,
                                      key, sequence.position(query));
  if (AppliesMask && Config::HAS_MASK && (Config::MASKS_KEYS || query < sequence.queries) &&
      key < sequence.keys) {
    score.value =
        apply_mask(score.value, mask_at<Config>(params, sequence.batch, head, query, key));
  }
  return score;
}

}  // namespace plait::kernels
