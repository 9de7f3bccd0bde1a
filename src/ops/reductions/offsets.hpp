#pragma once

// Shifting and scaling data, so that a float holds their differences and the squares of those.

#include "ops/kit/formula.hpp"

namespace plait::detail {

/// The largest power of two that is at most x, or the smallest normal number. Dividing by it is
/// exact.
Value power_of_two(const Value& x);

/// What an integer loses when it is converted to the float `dtype`, in that dtype. It is 0 for
/// other numbers.
Value rounded_away(const Value& x, DType dtype);

/// a - b as the inexact `dtype`. Integers are rounded only afterwards.
Value difference(const Value& a, const Value& b, DType dtype);

/// Whether looking at a tensor's values, to skip work that they do not need, costs no wait.
bool can_read_values(const Tensor& x);
bool can_read_values(Device device);
/// Whether the values of these booleans can be read, and all are true.
bool is_seen_to_hold(const Tensor& holds);

/// The first element along the axes, which stay, or 0 if there is none. It has no gradient.
Tensor first_along(const Tensor& x, AxisSet axes);

/// A power of two in which to measure numbers up to `largest`, so that the squares of their
/// differences stay in range. It is 1 for ordinary numbers.
Value unit_for(const Value& largest);

/// Such a unit for x along the axes, which stay, in the real `dtype`. NaN does not count.
Tensor units_along(const Tensor& x, AxisSet axes, DType dtype);

/// (x - origin) / unit, in the unit's precision and without overflow. A unit that is a number only
/// tells that precision, and stands for 1.
Value offset(const Value& x, const Value& origin, const Value& unit);

/// Rows as their `offset` from one of their own elements, which leaves a constant one exactly 0.
struct RowOffsets {
  /// `weights` has an element for each column, and the real dtype to compute in. Columns without
  /// weight have no say in the origin or the unit.
  RowOffsets(const Tensor& rows, const Tensor& weights);

  Tensor units;
  Tensor values;
};

}  // namespace plait::detail
