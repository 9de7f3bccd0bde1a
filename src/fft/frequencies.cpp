#include "ops/kit/formula.hpp"
#include "plait/fft.hpp"
#include "plait/manipulation.hpp"

namespace plait::fft {
namespace {

using detail::fail;
using detail::Value;

/// `count` frequencies, of which those from term `first_negative` on are negative.
Tensor frequencies(std::int64_t n, std::int64_t count, std::int64_t first_negative,
                   const FrequencyOptions& options, const char* function) {
  static const detail::Formula formula(
      "fftfreq", [](Value length, Value wrap, Value duration, Value to) {
        const Value k = length.builder().index();
        return convert(where(k < wrap, k, k - length), to.dtype()) / duration;
      });
  const DType dtype = options.dtype.value_or(float32);
  if (n < 1) fail<ValueError>(function, "n is ", n, ", not 1 or more");
  if (options.d == 0) fail<ValueError>(function, "d cannot be 0");
  if (!dtype.is_floating()) fail<TypeError>(function, "the dtype is ", dtype, ", not a real float");
  detail::check_shape({count}, function);
  return formula.bind(n, first_negative, static_cast<double>(n) * options.d, dtype)
      .over({count}, options.device.value_or(Device()))
      .run();
}

Tensor rolled_by_half(const Tensor& x, const Axes& given, int direction, const char* function) {
  const Dims axes = detail::normalize_axes(given, x.ndim(), function);
  if (axes.empty()) return copy(x);
  Dims shifts;
  for (const std::int64_t axis : axes) shifts.push_back(direction * (x.shape()[axis] / 2));
  return roll(x, shifts, {.axis = axes});
}

}  // namespace

Tensor fftfreq(std::int64_t n, const FrequencyOptions& options) {
  return frequencies(n, n, n - n / 2, options, "fftfreq");
}

Tensor rfftfreq(std::int64_t n, const FrequencyOptions& options) {
  return frequencies(n, n / 2 + 1, n, options, "rfftfreq");
}

Tensor fftshift(const Tensor& x, const ShiftOptions& options) {
  return rolled_by_half(x, options.axes, 1, "fftshift");
}

Tensor ifftshift(const Tensor& x, const ShiftOptions& options) {
  return rolled_by_half(x, options.axes, -1, "ifftshift");
}

}  // namespace plait::fft
