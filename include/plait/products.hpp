#pragma once

#include <string_view>

#include "plait/indexing.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// The matrix product, as in NumPy: leading axes broadcast and a vector acts as a row or column.
/// Narrow floats accumulate in `float32`. Throws `ValueError` if the inner sizes differ or an
/// operand has no axis.
Tensor matmul(const Tensor& x, const Tensor& y);

/// How many axes to sum over: the last of x1 with the first of x2.
struct TensordotOptions {
  int axes = 2;
};

/// The sum of products over paired axes; the other axes of x1, then of x2, remain. Throws
/// `ValueError` if the paired ones differ in size.
Tensor tensordot(const Tensor& x1, const Tensor& x2, TensordotOptions options = {});
/// As above, pairing the given axes of each.
Tensor tensordot(const Tensor& x1, const Tensor& x2, const Dims& axes1, const Dims& axes2);

/// The sum of conj(x1) * x2 along an axis of each; the others broadcast. Throws `ValueError` if
/// that axis differs in size.
Tensor vecdot(const Tensor& x1, const Tensor& x2, LastAxisOptions options = {});

/// `matmul` of matrices with other operations for the sum and the product: `"min_plus"`,
/// `"max_plus"`, `"max_min"`, `"min_max"`, `"plus_max"`, or `"or_and"`, which gives `bool`. No
/// terms give the sum's identity, NaN propagates, and ties share the gradient. Throws `ValueError`
/// for an unknown name or sizes that differ, and `TypeError` for complex numbers.
Tensor semiring_matmul(const Tensor& a, const Tensor& b, std::string_view semiring);

/// `"float32"`, the default, or `"tf32"`, which lets GPUs round the operands of `float32` products
/// to 10 bits of mantissa. Holds for the whole process. Throws `ValueError` for other names.
void set_matmul_precision(std::string_view precision);

}  // namespace plait
#pragma GCC visibility pop
