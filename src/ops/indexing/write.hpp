#pragma once

#include "ops/kit/formula.hpp"

namespace plait::detail {

/// Whether a write of `values` to `x` must go on the tape.
bool is_tracked_write(const Tensor& x, const Operand& values);

/// `values` in x's dtype, on its device, as a view of `shape`. Leading axes of size 1 may be extra.
Tensor as_values_for(const Tensor& x, const Operand& values, const Shape& shape,
                     const char* function);

/// The result of an in-place operator as it is stored. Throws if it is of a higher kind than
/// `dtype`.
Value in_place_result(const Value& result, DType dtype);

/// Writes `formula(x, y)`, which has x's dtype, to x.
const Tensor& update(const Tensor& x, const Formula& formula, const Operand& y);

}  // namespace plait::detail
