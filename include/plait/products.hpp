#pragma once

#include <string_view>

#include "plait/tensor.hpp"

namespace PLAIT_API plait {

/// The matrix product, as in NumPy: leading axes broadcast and a vector acts as a row or column.
/// Narrow floats accumulate in `float32`. Throws `ValueError` if the inner sizes differ or an
/// operand has no axis.
Tensor matmul(const Tensor& x, const Tensor& y);

/// `"float32"`, the default, or `"tf32"`, which lets GPUs round the operands of `float32` products
/// to 10 bits of mantissa. Holds for the whole process. Throws `ValueError` for other names.
void set_matmul_precision(std::string_view precision);

}  // namespace plait
