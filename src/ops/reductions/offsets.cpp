#include "ops/reductions/offsets.hpp"

#include "dispatch/trace.hpp"
#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"

namespace plait::detail {

Value power_of_two(const Value& x) {
  const Value bits = bitcast(x, unsigned_type(x.dtype().itemsize()));
  const std::int64_t exponent = x.dtype() == float32 ? 0x7F800000 : 0x7FF0000000000000;
  return maximum(bitcast(bits & exponent, x.dtype()), finfo(x.dtype()).smallest_normal);
}

Value rounded_away(const Value& x, DType dtype) {
  if (!x.dtype().is_integer() || x.dtype().itemsize() < dtype.itemsize()) {
    return x.builder().constant(0, dtype);
  }
  const Value rounded = convert(x, dtype);
  const Value back = convert(rounded, x.dtype());
  // The largest integers round to one more than their dtype holds, and come back saturated.
  return difference(x, back, dtype) - (rounded > back);
}

Value difference(const Value& a, const Value& b, DType dtype) {
  const auto is_wide_integer = [&](const Value& x) {
    return x.dtype().is_integer() && x.dtype().itemsize() >= real_type(dtype).itemsize();
  };
  const Value rounded = convert(a, dtype) - convert(b, dtype);
  if (!is_wide_integer(a) && !is_wide_integer(b)) return rounded;
  if (a.dtype().is_inexact() || b.dtype().is_inexact()) {
    return rounded + (rounded_away(a, dtype) - rounded_away(b, dtype));
  }
  const DType bits = unsigned_type(common_type({a, b}).itemsize());
  const Value wrapped = convert(a, bits) - convert(b, bits);
  const Value size = convert(where(a < b, -wrapped, wrapped), dtype);
  return where(a < b, -size, size);
}

bool can_read_values(Device device) {
  return Trace::current() == nullptr && device.type() == "cpu";
}

bool can_read_values(const Tensor& x) { return can_read_values(x.device()); }

bool is_seen_to_hold(const Tensor& holds) {
  return can_read_values(holds) && (holds.size() == 1 ? holds : holds.all()).item<bool>();
}

Tensor first_along(const Tensor& x, AxisSet axes) {
  if (x.size() == 0) return zeros(reduced_shape(x.shape(), axes, true), {x.dtype(), x.device()});
  Tensor first = x.detach();
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (axes.contains(axis)) first = narrow(first, axis, 0, 1);
  }
  return first;
}

Value unit_for(const Value& largest) {
  const Value is_ordinary = ((largest > 0x1p-20) & (largest < 0x1p30)) | (largest == 0);
  // The limit keeps the unit's inverse normal.
  const double limit = 1 / finfo(largest.dtype()).smallest_normal;
  return where(is_ordinary, 1, minimum(power_of_two(largest), limit));
}

Tensor units_along(const Tensor& x, AxisSet axes, DType dtype) {
  static const Formula magnitude("var", [](Value element, Value to) {
    const Value size = convert(maximum(abs(real(element)), abs(imag(element))), to.dtype());
    return where(isnan(size), 0, size);
  });
  static const Formula unit("var", unit_for);
  if (x.size() == 0 || !x.dtype().is_inexact()) {
    // Integers differ by 1 at least and by 2^64 at most.
    return full(reduced_shape(x.shape(), axes, true), x.dtype().itemsize() == 8 ? 0x1p20 : 1,
                {dtype, x.device()});
  }
  return unit(magnitude.bind(x.detach(), dtype).reduce(Combine::maximum, axes, true));
}

Value offset(const Value& x, const Value& origin, const Value& unit) {
  const DType dtype = x.dtype().is_complex() ? complex_type(unit.dtype()) : unit.dtype();
  if (unit.is_weak()) return difference(x, origin, dtype);
  if (!x.dtype().is_inexact()) return difference(x, origin, dtype) / unit;
  const auto of_part = [&](const Value& a, const Value& b) {
    return convert(a, unit.dtype()) / unit - convert(b, unit.dtype()) / unit;
  };
  const Value real_part = of_part(real(x), real(origin));
  return dtype.is_complex() ? make_complex(real_part, of_part(imag(x), imag(origin))) : real_part;
}

RowOffsets::RowOffsets(const Tensor& rows, const Tensor& weights) {
  static const Formula shifted("cov", offset);
  const AxisSet last(-1, rows.ndim(), "cov");
  const Tensor data = rows.detach();
  const Tensor origins = rows.size() > 0
                             ? take(data, argmax(weights, {.keepdims = true}), {.axis = -1})
                             : first_along(rows, last);
  units = units_along(where(weights > 0, data, origins), last, weights.dtype());
  values = shifted(rows, origins, units);
}

}  // namespace plait::detail
