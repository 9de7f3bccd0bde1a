#include "plait/indexing.hpp"

#include "ops/indexing/selection.hpp"
#include "ops/indexing/write.hpp"
#include "ops/shape/views.hpp"

namespace plait {

using detail::fail;
using detail::Formula;
using detail::Value;

Tensor take(const Tensor& x, const Tensor& indices, TakeOptions options) {
  if (!options.axis && x.ndim() != 1) {
    fail<ValueError>("take", "an axis is needed, since x is ", x.shape(), " and not a vector");
  }
  const int axis = detail::normalize_axis(options.axis.value_or(0), x.ndim(), "take");
  return gather(x, detail::select_on_axis(x, indices, axis, "take"));
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, LastAxisOptions options) {
  return gather(x, detail::select_along_axis(x, indices, options.axis, "take_along_axis"));
}

Tensor put_along_axis(const Tensor& x, const Tensor& indices, const Operand& values, int axis) {
  const auto where = detail::select_along_axis(x, indices, axis, "put_along_axis");
  return scatter(x, where, detail::as_values_for(x, values, where.selection.shape, where.function),
                 std::nullopt);
}

Tensor slice_assign(const Tensor& x, const Tensor& values, int axis, std::int64_t start) {
  constexpr const char* function = "slice_assign";
  axis = detail::normalize_axis(axis, x.ndim(), function);
  if (values.ndim() != x.ndim()) {
    fail<ValueError>(function, "x is ", x.shape(), " and the values are ", values.shape(),
                     ", but both must have the same number of axes");
  }
  const detail::Layout region = detail::narrowed(detail::Layout::row_major(x.shape()), axis, start,
                                                 values.shape(axis), function);
  return overwrite(x, region, detail::as_values_for(x, values, region.shape, function), function);
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  static const Formula formula("masked_fill", [](Value old, Value chosen, Value fill) {
    return where(chosen, cast(fill, old.dtype()), old);
  });
  if (mask.dtype() != bool_)
    fail<TypeError>("masked_fill", "the mask is ", mask.dtype(), ", not bool");
  return formula.bind(x, mask, value).over(x.shape(), x.device()).run();
}

}  // namespace plait
