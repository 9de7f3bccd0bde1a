// Prepares arrays for TMA and cp.async, and makes their tensor maps.

#pragma once

#include "backends/cuda/mma/tensor_params.hpp"
#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {

/// Whether x's last axis is whole, aligned chunks of 16 bytes.
bool is_in_chunks(const Array& x);
/// x if it is in chunks, or else a copy whose rows are padded with zeros to a multiple of
/// `row_bytes`.
Array in_chunks(CudaBackend& backend, const Array& x, const char* function, int row_bytes = 16);

/// Describes an array [batch, heads, rows, columns] that is in chunks. The tensor map's box has
/// `box_rows` rows of `swizzle_bytes`, which is 64 or 128. There is no map if `box_rows` is 0, or
/// if TMA cannot take the strides.
kernels::GlobalTensor global_tensor(const Array& x, int box_rows, const char* function,
                                    int swizzle_bytes = 128);

}  // namespace plait::detail::cuda
