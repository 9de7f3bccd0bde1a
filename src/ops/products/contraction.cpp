// The products that are rearrangements of `matmul` or of a sum.

#include "ops/kit/formula.hpp"
#include "plait/manipulation.hpp"
#include "plait/products.hpp"

namespace plait {

using detail::AxisSet;
using detail::fail;
using detail::Value;

Tensor tensordot(const Tensor& x1, const Tensor& x2, const Dims& axes1, const Dims& axes2) {
  constexpr const char* function = "tensordot";
  const Dims first = detail::normalize_axes(axes1, x1.ndim(), function);
  const Dims second = detail::normalize_axes(axes2, x2.ndim(), function);
  const auto agree = [&](std::int64_t a, std::int64_t b) { return x1.shape()[a] == x2.shape()[b]; };
  if (!std::ranges::equal(first, second, agree)) {
    fail<ValueError>(function, "the axes ", axes1, " of ", x1.shape(), " and ", axes2, " of ",
                     x2.shape(), " differ in size");
  }
  const auto as_matrix = [&](const Tensor& x, const Dims& axes, Shape& result) {
    const AxisSet summed(axes, x.ndim(), function);
    const Shape kept = reduced_shape(x.shape(), summed, false);
    result = detail::joined(result, kept);
    return moveaxis(x, axes, detail::iota(std::ssize(axes)))
        .reshape({reduced_count(x.shape(), summed), detail::element_count(kept)});
  };
  Shape shape;
  const Tensor left = as_matrix(x1, first, shape);
  const Tensor right = as_matrix(x2, second, shape);
  return matmul(left.T(), right).reshape(shape);
}

Tensor tensordot(const Tensor& x1, const Tensor& x2, TensordotOptions options) {
  if (options.axes < 0 || options.axes > std::min(x1.ndim(), x2.ndim())) {
    fail<ValueError>("tensordot", "cannot sum over ", options.axes, " axes of ", x1.shape(),
                     " and ", x2.shape());
  }
  return tensordot(x1, x2, detail::sublist(detail::iota(x1.ndim()), x1.ndim() - options.axes),
                   detail::iota(options.axes));
}

Tensor vecdot(const Tensor& x1, const Tensor& x2, LastAxisOptions options) {
  static const detail::Formula term("vecdot", [](Value a, Value b) { return widen(conj(a) * b); });
  const Tensor left = moveaxis(x1, detail::normalize_axis(options.axis, x1.ndim(), "vecdot"), -1);
  const Tensor right = moveaxis(x2, detail::normalize_axis(options.axis, x2.ndim(), "vecdot"), -1);
  if (left.shape(-1) != right.shape(-1)) {
    fail<ValueError>("vecdot", "axis ", options.axis, " differs in size between ", x1.shape(),
                     " and ", x2.shape());
  }
  const DType dtype = detail::promote(x1.dtype(), x2.dtype(), "vecdot");
  const bool is_logical = dtype == bool_ && left.shape(-1) > 0;
  return term.bind(left, right)
      .reduce(is_logical ? detail::Combine::maximum : detail::Combine::add,
              AxisSet(-1, std::max(left.ndim(), right.ndim()), "vecdot"), false, dtype);
}

}  // namespace plait
