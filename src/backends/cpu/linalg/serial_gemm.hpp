#pragma once

#include "backends/cpu/simd/simd.hpp"

namespace plait::detail::cpu {

/// Sets c [m, n], whose rows are contiguous, to a [m, k] times b, or adds that, on this thread.
/// The dtype is `float32` or `float64`, and k is not 0.
void serial_gemm(DType dtype, Matrix a, Matrix b, Matrix c, std::int64_t m, std::int64_t n,
                 std::int64_t k, bool adds);

}  // namespace plait::detail::cpu
