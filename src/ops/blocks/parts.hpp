#pragma once

// Blocks taken apart into their numbers. These are compositions, so they serve every device.

#include "core/weight_format.hpp"
#include "plait/tensor.hpp"

namespace plait::detail {

/// The numbers of elements [..., length], as `UnpackWeight` gives them: for each part that the
/// format has, [..., length / the part's span] of its `part_dtype`. The others are undefined.
using BlockParts = PerPart<Tensor>;

/// The numbers in `uint8` [..., blocks, bytes]. They may be views of those bytes.
BlockParts read_parts(const Tensor& bytes, const BlockCoding& coding);
/// The inverse of `read_parts`. Bits that no field uses are 0.
Tensor write_parts(const BlockParts& parts, const BlockCoding& coding);

/// What the stored numbers of one part stand for, as `float32`.
Tensor part_values(const Tensor& stored, const WeightFormat& format, BlockPart part);
/// The elements [..., length], computed in `float32` and then cast to `dtype`.
Tensor dequantize(const BlockParts& parts, const WeightFormat& format, DType dtype);

}  // namespace plait::detail
