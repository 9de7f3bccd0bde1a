#include "plait/creation.hpp"

#include "options.hpp"
#include "plait/manipulation.hpp"

namespace plait::python {
namespace {

Tensor arange_to(const Scalar& start, const optional<Scalar>& stop, const Scalar& step,
                 const TensorOptions& options) {
  return stop ? arange(start, *stop, step, options) : arange(0, start, step, options);
}

/// A tensor as the value keeps its gradient, and gives the default dtype and device.
Tensor full_of(const Shape& shape, const Operand& value, const TensorOptions& options) {
  const Tensor* x = value.tensor();
  if (x == nullptr) return full(shape, value.scalar(), options);
  const Tensor cast = x->astype(options.dtype.value_or(x->dtype()), {false, options.device});
  return broadcast_to(cast, shape).copy();
}

Tensor full_like_of(const Tensor& x, const Operand& value, const TensorOptions& options) {
  if (value.tensor() == nullptr) return full_like(x, value.scalar(), options);
  return full_of(x.shape(), value,
                 {options.dtype.value_or(x.dtype()), options.device.value_or(x.device())});
}

Tensor eye_of_any_diagonal(int64_t n_rows, optional<int64_t> n_cols, nb::handle k,
                           optional<DType> dtype, const DeviceArgument& device,
                           bool requires_grad) {
  // A `k` that needs more than 64 bits is clamped, since it misses the matrix either way.
  const int64_t diagonal = to_saturated(k);
  const GilRelease unlocked;
  return eye(n_rows, n_cols, {diagonal, dtype, resolve(device)}).set_requires_grad(requires_grad);
}

}  // namespace

void bind_creation(nb::module_& m) {
  const auto dtype = "dtype"_a = nb::none();
  const auto device = "device"_a = nb::none();
  const auto requires_grad = "requires_grad"_a = false;
  const auto def_creator = [&](const char* name, auto function, const auto&... names) {
    def(m, name, with_requires_grad(spread<2>(function)), names..., nb::kw_only(), dtype, device,
        requires_grad);
  };
  def_creator("empty", empty, "shape"_a);
  def_creator("zeros", zeros, "shape"_a);
  def_creator("ones", ones, "shape"_a);
  def_creator("full", full_of, "shape"_a, "fill_value"_a);
  def_creator("empty_like", empty_like, "x"_a);
  def_creator("zeros_like", zeros_like, "x"_a);
  def_creator("ones_like", ones_like, "x"_a);
  def_creator("full_like", full_like_of, "x"_a, "fill_value"_a);
  def_creator("arange", arange_to, "start"_a, "stop"_a = nb::none(), "step"_a = 1);
  def(m, "linspace", with_requires_grad(spread<3>(linspace)), "start"_a, "stop"_a, "num"_a,
      nb::kw_only(), dtype, device, "endpoint"_a = true, requires_grad);
  m.def("eye", eye_of_any_diagonal, "n_rows"_a, "n_cols"_a = nb::none(), nb::kw_only(), "k"_a = 0,
        dtype, device, requires_grad, docstring(m, "eye"),
        nb::sig("def eye(n_rows: int, n_cols: int | None = None, *, k: int = 0, dtype: DType | "
                "str | type | None = None, device: Device | str | None = None, requires_grad: bool "
                "= False) -> Tensor"));
}

}  // namespace plait::python
