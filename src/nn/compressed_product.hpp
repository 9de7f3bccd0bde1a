#pragma once

// Products with a compressed weight that has no fused epilogue, and their derivatives.

#include "nn/compressed_weight.hpp"

namespace plait::detail {

/// x as a product takes it: rounded to a dtype that kernels have, and with the weight's `columns`.
/// It is [rows, in], or with `ids` [tokens, 1 or k, in].
Tensor as_compressed_factor(const Tensor& x, const CompressedWeight& weight,
                            const std::optional<Tensor>& ids = {});

/// Such an x times the transposed weight, or each row's expert's, as x's dtype or `float32`. With
/// `ids`, which are as `ExpertMatmul` takes them, x is [tokens, k, in]. It differentiates in x to
/// any order, and keeps only the compressed weight for that.
Tensor multiply_compressed(const Tensor& x, const CompressedWeight& weight,
                           const std::optional<Tensor>& ids, DType dtype);

/// Whether one kernel can multiply the weight and run an epilogue that stores `dtype`.
inline bool fuses_epilogue(const CompressedWeight& weight, DType dtype) {
  return weight.compression.is_packed && dtype != float64;
}

}  // namespace plait::detail
