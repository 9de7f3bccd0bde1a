#pragma once

#include "ops/products/fused_matmul.hpp"

namespace plait::detail {

/// As `dense_sum_rules`, for a product with a 2:4 matrix.
const Rules& sparse_sum_rules();

/// x [..., in], as one matrix, times the transpose of a 2:4 matrix whose values have x's dtype.
ProductCall sparse_product(const Tensor& x, const Tensor& values, const Tensor& metadata,
                           const char* function);

}  // namespace plait::detail
