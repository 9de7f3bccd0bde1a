#include "plait/creation.hpp"

#include "options.hpp"

namespace plait::python {
namespace {

Tensor arange_to(const Scalar& start, const optional<Scalar>& stop, const Scalar& step,
                 const TensorOptions& options) {
  return stop ? arange(start, *stop, step, options) : arange(0, start, step, options);
}

Tensor eye_of_any_diagonal(int64_t n_rows, optional<int64_t> n_cols, nb::handle k,
                           optional<DType> dtype, const DeviceArgument& device) {
  // A `k` that needs more than 64 bits is clamped, since it misses the matrix either way.
  const int64_t diagonal = to_saturated(k);
  const GilRelease unlocked;
  return eye(n_rows, n_cols, {diagonal, dtype, resolve(device)});
}

}  // namespace

void bind_creation(nb::module_& m) {
  const auto dtype = "dtype"_a = nb::none();
  const auto device = "device"_a = nb::none();
  const auto def_creator = [&](const char* name, auto function, const auto&... names) {
    def(m, name, spread<2>(function), names..., nb::kw_only(), dtype, device);
  };
  def_creator("empty", empty, "shape"_a);
  def_creator("zeros", zeros, "shape"_a);
  def_creator("ones", ones, "shape"_a);
  def_creator("full", full, "shape"_a, "fill_value"_a);
  def_creator("empty_like", empty_like, "x"_a);
  def_creator("zeros_like", zeros_like, "x"_a);
  def_creator("ones_like", ones_like, "x"_a);
  def_creator("full_like", full_like, "x"_a, "fill_value"_a);
  def_creator("arange", arange_to, "start"_a, "stop"_a = nb::none(), "step"_a = 1);
  def(m, "linspace", spread<3>(linspace), "start"_a, "stop"_a, "num"_a, nb::kw_only(), dtype,
      device, "endpoint"_a = true);
  m.def("eye", eye_of_any_diagonal, "n_rows"_a, "n_cols"_a = nb::none(), nb::kw_only(), "k"_a = 0,
        dtype, device, docstring(m, "eye"),
        nb::sig("def eye(n_rows: int, n_cols: int | None = None, *, k: int = 0, dtype: DType | "
                "None = None, device: Device | str | None = None) -> Tensor"));
}

}  // namespace plait::python
