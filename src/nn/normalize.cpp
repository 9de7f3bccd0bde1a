// Vectors of length 1, and the angles between them.

#include "nn/checks.hpp"
#include "ops/kit/formula.hpp"
#include "plait/linalg.hpp"
#include "plait/normalization.hpp"
#include "plait/operators.hpp"

namespace plait::nn {
namespace {

/// x over its norm, as `dtype`.
Tensor unit_vectors(const Tensor& x, const NormalizeOptions& options, DType dtype) {
  using detail::Value;
  static const detail::Formula divided("normalize",
                                       [](Value element, Value norm, Value eps, Value to) {
                                         return cast(element / maximum(norm, eps), to.dtype());
                                       });
  const Tensor wide = x.astype(detail::compute_type(dtype), {.copy = false});
  const Tensor norms =
      linalg::vector_norm(wide, {.axis = options.axis, .keepdims = true, .ord = options.p});
  return divided(wide, norms, options.eps, dtype);
}

}  // namespace

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  detail::require_floating(x, "x", "normalize");
  detail::normalize_axes(options.axis, x.ndim(), "normalize");
  return unit_vectors(x, options, x.dtype());
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, CosineOptions options) {
  constexpr const char* function = "cosine_similarity";
  detail::require_floating(x1, "x1", function);
  detail::require_floating(x2, "x2", function);
  const DType dtype = detail::promote(x1.dtype(), x2.dtype(), function);
  const Shape shape = detail::broadcast(x1.shape(), x2.shape(), function);
  const int rank = static_cast<int>(shape.size());
  const int axis = detail::normalize_axis(options.axis, rank, function);
  // Only the vectors' own axis is broadcast, so that comparing all pairs stores no pair.
  const auto units = [&](const Tensor& x) {
    Shape own = detail::joined(Shape(rank - x.ndim(), 1), x.shape());
    own[axis] = shape[axis];
    return unit_vectors(broadcast_to(x, own), {2, axis, options.eps}, detail::compute_type(dtype));
  };
  return vecdot(units(x1), units(x2), {axis}).astype(dtype, {.copy = false});
}

}  // namespace plait::nn
