#include "plait/creation.hpp"

#include <cmath>

#include "ops/kit/float_arguments.hpp"
#include "ops/kit/formula.hpp"
#include "ops/shape/views.hpp"
#include "primitives/backend.hpp"

namespace plait {

using detail::fail;
using detail::Formula;
using detail::Value;

namespace {

TensorOptions like(const Tensor& x, const TensorOptions& options) {
  return {options.dtype.value_or(x.dtype()), options.device.value_or(x.device())};
}

TensorOptions float32_by_default(const TensorOptions& options) {
  return {options.dtype.value_or(float32), options.device};
}

/// The type that evenly spaced numbers are computed in, so that each is rounded once if it can be.
DType spacing_type(DType dtype, Device device) {
  const DType wide = detail::widest_float(device);
  return dtype.is_complex() ? detail::complex_type(wide) : wide;
}

Tensor integer_range(std::int64_t start, std::int64_t stop, std::int64_t step, DType dtype,
                     Device device) {
  static const Formula formula("arange", [](Value first, Value stride, Value to) {
    return cast(first.builder().index() * stride + first, to.dtype());
  });
  // Unsigned, since the distance may not fit a signed integer.
  const auto [low, high] = step > 0 ? std::pair(start, stop) : std::pair(stop, start);
  const std::uint64_t distance = static_cast<std::uint64_t>(high) - low;
  const std::uint64_t stride = step > 0 ? step : -static_cast<std::uint64_t>(step);
  const std::uint64_t count = high > low ? (distance - 1) / stride + 1 : 0;
  if (count >> 62 != 0) fail<ValueError>("arange", count, " elements are too many");
  if (count > 0 && dtype.is_integer()) {
    const auto last = static_cast<std::int64_t>(start + (count - 1) * step);
    std::uint64_t element = 0;
    for (const Scalar& end : {Scalar(start), Scalar(last)}) end.store(dtype, &element, "arange");
  }
  return formula.bind(start, step, dtype).over({static_cast<std::int64_t>(count)}, device).run();
}

}  // namespace

Tensor empty(const Shape& shape, const TensorOptions& options) {
  return detail::allocate(shape, options.dtype.value_or(float32), options.device.value_or(Device()),
                          "empty");
}

Tensor full(const Shape& shape, const Scalar& fill_value, const TensorOptions& options) {
  static const Formula formula("full", [](Value x, Value to) { return cast(x, to.dtype()); });
  const DType dtype = options.dtype.value_or(fill_value.dtype());
  const Device device = options.device.value_or(Device());
  return formula.bind(detail::for_cast(fill_value, dtype, device), dtype).over(shape, device).run();
}

Tensor zeros(const Shape& shape, const TensorOptions& options) {
  return full(shape, 0, float32_by_default(options));
}

Tensor ones(const Shape& shape, const TensorOptions& options) {
  return full(shape, 1, float32_by_default(options));
}

Tensor empty_like(const Tensor& x, const TensorOptions& options) {
  return empty(x.shape(), like(x, options));
}

Tensor full_like(const Tensor& x, const Scalar& fill_value, const TensorOptions& options) {
  return full(x.shape(), fill_value, like(x, options));
}

Tensor zeros_like(const Tensor& x, const TensorOptions& options) {
  return full_like(x, 0, options);
}
Tensor ones_like(const Tensor& x, const TensorOptions& options) { return full_like(x, 1, options); }

Tensor arange(const Scalar& start, const Scalar& stop, const Scalar& step,
              const TensorOptions& options) {
  static const Formula formula("arange", [](Value first, Value stride, Value wide, Value to) {
    return cast(convert(first.builder().index(), wide.dtype()) * stride + first, to.dtype());
  });
  bool all_integers = true;
  for (const Scalar& number : {start, stop, step}) {
    if (number.dtype().is_complex()) fail<TypeError>("arange", "not defined for complex numbers");
    all_integers = all_integers && !number.dtype().is_floating();
  }
  if (step.to<double>() == 0) fail<ValueError>("arange", "the step cannot be 0");
  const Device device = options.device.value_or(Device());
  if (all_integers) {
    return integer_range(start.to<std::int64_t>(), stop.to<std::int64_t>(), step.to<std::int64_t>(),
                         options.dtype.value_or(int64), device);
  }
  const double count = std::ceil((stop.to<double>() - start.to<double>()) / step.to<double>());
  if (std::isnan(count) || count > 0x1p62) {
    fail<ValueError>("arange", "from ", start, " to ", stop, " by ", step, " has no usable length");
  }
  return formula.bind(start, step, detail::widest_float(device), options.dtype.value_or(float32))
      .over({static_cast<std::int64_t>(std::max(count, 0.0))}, device)
      .run();
}

Tensor arange(const Scalar& stop, const TensorOptions& options) {
  return arange(0, stop, 1, options);
}

Tensor linspace(const Scalar& start, const Scalar& stop, std::int64_t num,
                const LinspaceOptions& options) {
  static const Formula formula(
      "linspace", [](Value from, Value to, Value intervals, Value wide, Value result) {
        const Value first = convert(from, wide.dtype());
        const Value last = convert(to, first.dtype());
        const Value i = from.builder().index();
        // Halved, so that the distance cannot overflow. The ends are exact.
        const Value half_way = (last * 0.5 - first * 0.5) / intervals * i;
        const Value inside = (first * 0.5 + half_way) * 2;
        return cast(where(i == 0, first, where(i == intervals, last, inside)), result.dtype());
      });
  const bool is_complex = start.dtype().is_complex() || stop.dtype().is_complex();
  const std::int64_t intervals = std::max<std::int64_t>(options.endpoint ? num - 1 : num, 1);
  const DType dtype = options.dtype.value_or(is_complex ? complex64 : float32);
  const Device device = options.device.value_or(Device());
  return formula.bind(start, stop, intervals, spacing_type(dtype, device), dtype)
      .over({num}, device)
      .run();
}

Tensor eye(std::int64_t n_rows, std::optional<std::int64_t> n_cols, const EyeOptions& options) {
  const Shape shape{n_rows, n_cols.value_or(n_rows)};
  detail::check_shape(shape, "eye");
  const DType dtype = options.dtype.value_or(float32);
  const detail::Layout diagonal = detail::diagonal_of(detail::Layout::row_major(shape), options.k);
  const Tensor units = ones(diagonal.shape, {dtype, options.device});
  return overwrite(detail::broadcast_zeros(shape, dtype, units.device()), diagonal, units, "eye");
}

}  // namespace plait
