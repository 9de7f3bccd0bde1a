#include <cmath>
#include <limits>

#include "linalg/derivative.hpp"
#include "ops/reductions/offsets.hpp"

namespace plait::linalg {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The magnitudes of x combined along axes, which stay. No elements give 0.
Tensor combined(const Tensor& x, Combine how, AxisSet axes) {
  static const Formula magnitude("norm", [](Value element) { return abs(element); });
  return magnitude.bind(x).reduce(x.size() > 0 ? how : Combine::add, axes, true);
}

/// In one pass, where it is known that no square leaves the range.
std::optional<Tensor> plain_sum_of_squares(const Tensor& x, AxisSet axes) {
  static const Formula squared("norm", [](Value element, Value to) {
    const auto square = [&](const Value& part) { return convert(part, to.dtype()) * part; };
    return element.dtype().is_complex() ? square(real(element)) + square(imag(element))
                                        : square(element);
  });
  static const Formula is_in_range(
      "norm", [](Value sum, Value least) { return (sum > least) & ~isinf(sum); });
  const DType dtype = real_type(x.dtype());
  // A GPU's pass is bound by memory in either type.
  if (dtype == float32 && x.device().type() == "cuda")
    return squared.bind(x, float64).reduce(Combine::add, axes, true);
  if (!detail::can_read_values(x)) return std::nullopt;
  const Tensor sum = squared.bind(x, dtype).reduce(Combine::add, axes, true);
  const double least =
      static_cast<double>(x.size()) * finfo(dtype).smallest_normal / finfo(dtype).eps;
  return is_in_range(sum, least).all().item<bool>() ? std::optional(sum) : std::nullopt;
}

/// Elements are measured in the one that dominates, so that their powers stay in range.
Tensor power_norm(const Tensor& x, double order, AxisSet axes) {
  static const Formula squared("norm", [](Value element, Value unit) {
    const auto square = [&](const Value& part) { return part / unit * (part / unit); };
    return element.dtype().is_complex() ? square(real(element)) + square(imag(element))
                                        : square(element);
  });
  static const Formula length("norm", [](Value sum, Value unit) {
    return where(sum == 0, 0, sqrt(where(sum == 0, 1, sum)) * unit);
  });
  static const Formula any_unit(
      "norm", [](Value extreme) { return where(is_finite(extreme) & (extreme > 0), extreme, 1); });
  // (|x| / unit) ** exponent * scale, with no derivative at zero.
  static const Formula raised("norm", [](Value element, Value unit, Value exponent, Value scale) {
    const Value size = abs(element);
    const Value at_zero = pow(constant_like(size, 0), exponent);
    return where(size == 0, at_zero, pow(where(size == 0, 1, size / unit), exponent) * scale);
  });
  if (const auto sum = order == 2 ? plain_sum_of_squares(x, axes) : std::nullopt)
    return length(*sum, 1).astype(real_type(x.dtype()), {.copy = false});
  const Tensor extreme =
      combined(x.detach(), order > 0 ? Combine::maximum : Combine::minimum, axes);
  if (order == 2) {
    const Tensor unit = exact_unit(extreme);
    return length(squared.bind(x, unit).reduce(Combine::add, axes, true), unit);
  }
  const Tensor unit = any_unit(extreme);
  return raised(raised.bind(x, unit, order, 1).reduce(Combine::add, axes, true), 1, 1 / order,
                unit);
}

/// Of working elements, with the axes kept.
Tensor vector_norm_along(const Tensor& x, double order, AxisSet axes, const char* function) {
  static const Formula is_counted(
      "norm", [](Value element) { return convert(element != 0, real_type(element.dtype())); });
  if (std::isnan(order)) fail<ValueError>(function, "the order is NaN");
  if (order == 0) return is_counted.bind(x).reduce(Combine::add, axes, true);
  if (order == 1) return combined(x, Combine::add, axes);
  if (order == infinity) return combined(x, Combine::maximum, axes);
  if (order != -infinity) return power_norm(x, order, axes);
  const Tensor smallest = combined(x, Combine::minimum, axes);
  return x.size() > 0 ? smallest : smallest + infinity;
}

/// Of working matrices.
Tensor norm_of_matrices(const Tensor& a, const Order& order, const char* function) {
  const auto along = [&](const Tensor& x, double p, const Axes& axes) {
    return squeeze(vector_norm_along(x, p, AxisSet(axes, x.ndim(), function), function), axes);
  };
  const auto singular_values = [&] { return singular(a, Vectors::none, function).S; };
  if (order.name == "fro") return along(a, 2, {-2, -1});
  if (order.name == "nuc") return singular_values().sum({.axis = -1});
  const double size = std::abs(order.number.value_or(0));
  if (size != 1 && size != 2 && size != infinity) {
    fail<ValueError>(
        function, "matrices have no norm of order ",
        order.number ? detail::text(*order.number) : detail::text('"', order.name, '"'),
        R"(; there are "fro", "nuc", and 1, 2 and infinity with either sign)");
  }
  const Tensor candidates = size == 2 ? singular_values() : along(a, 1, size == 1 ? -2 : -1);
  return along(candidates, std::copysign(infinity, *order.number), -1);
}

Tensor finished(const Tensor& norms, const Tensor& x, AxisSet axes, bool keepdims) {
  return rounded(norms.reshape(reduced_shape(x.shape(), axes, keepdims)), x.dtype());
}

}  // namespace

Tensor vector_norm(const Tensor& x, const VectorNormOptions& options) {
  const AxisSet axes(options.axis, x.ndim(), "vector_norm");
  return finished(vector_norm_along(working(x), options.ord, axes, "vector_norm"), x, axes,
                  options.keepdims);
}

Tensor matrix_norm(const Tensor& x, const MatrixNormOptions& options) {
  const Tensor norms = norm_of_matrices(matrices(x, "matrix_norm"), options.ord, "matrix_norm");
  return finished(norms, x, AxisSet({-2, -1}, x.ndim(), "matrix_norm"), options.keepdims);
}

Tensor norm(const Tensor& x, const NormOptions& options) {
  const Dims listed = detail::normalize_axes(options.axis, x.ndim(), "norm");
  const AxisSet axes(listed, x.ndim(), "norm");
  const Order order = options.ord.value_or(2);
  const bool is_of_matrices = options.ord && listed.size() == 2;
  if (options.ord && !is_of_matrices && (listed.size() != 1 || !order.number)) {
    fail<ValueError>("norm", "an order needs two axes, or one if it is a number, but the axes are ",
                     listed, " of ", x.shape());
  }
  const Tensor norms = is_of_matrices
                           ? norm_of_matrices(moveaxis(working(x), listed, {-2, -1}), order, "norm")
                           : vector_norm_along(working(x), *order.number, axes, "norm");
  return finished(norms, x, axes, options.keepdims);
}

Tensor cond(const Tensor& x, const CondOptions& options) {
  static const Formula or_infinite(
      "cond", [](Value ratio) { return where(isnan(ratio), infinity, ratio); });
  const Tensor a = matrices(x, "cond");
  if (a.shape(-2) == 0 || a.shape(-1) == 0)
    fail<ValueError>("cond", "the empty matrices of ", x.shape(), " have no condition number");
  const Order order = options.p.value_or(2);
  if (std::abs(order.number.value_or(0)) == 2) {
    const Tensor s = singular(a, Vectors::none, "cond").S;
    const Tensor largest = s[{ellipsis, 0}];
    const Tensor smallest = s[{ellipsis, -1}];
    return rounded(or_infinite(*order.number > 0 ? largest / smallest : smallest / largest),
                   x.dtype());
  }
  check_square(a, "cond");
  require_finite(a, "cond");
  const Tensor inverted = inverse(system_of(LuFactors::of(a, "cond"), "cond"), a);
  const Tensor is_regular = are_finite(inverted);
  const Tensor usable = where(expand_dims(is_regular, {-2, -1}), inverted, 0);
  const Tensor ratio = norm_of_matrices(a, order, "cond") * norm_of_matrices(usable, order, "cond");
  return rounded(where(is_regular, ratio, infinity), x.dtype());
}

}  // namespace plait::linalg
