#include "options.hpp"
#include "plait/products.hpp"
#include "plait/reduction.hpp"

namespace plait::python {
namespace {

/// A method with NumPy's `out` as one more parameter, which `np.sum(x)` and its like pass as None.
template <class Method>
auto with_out(Method method) {
  return [method]<class... Parameters>(Tensor (Method::*)(Parameters...) const) {
    return
        [method](Parameters... arguments, std::monostate /*out*/) { return method(arguments...); };
  }(&Method::operator());
}

Tensor in_dtype(const Tensor& x, optional<DType> dtype) {
  return dtype ? x.astype(*dtype, {.copy = false}) : x;
}

/// `var` or `std` with NumPy's `ddof` too, which is another name for the correction.
auto with_ddof(Tensor (*function)(const Tensor&, const VarianceOptions&), const char* name) {
  return [=](const Tensor& x, const Axes& axis, double correction, double ddof,
             optional<DType> dtype, bool keepdims) {
    if (correction != 0 && ddof != 0)
      throw ValueError(name + std::string(": give either correction or ddof"));
    return function(in_dtype(x, dtype), {axis, correction + ddof, keepdims});
  };
}

}  // namespace

void bind_reductions(nb::module_& m, TensorClass& tensor) {
  const auto axis = "axis"_a = nb::none();
  const auto dtype = "dtype"_a = nb::none();
  const auto keepdims = "keepdims"_a = false;
  const auto def_reduction = [&](const char* name, auto function, const auto&... keywords) {
    def(m, name, function, "x"_a, axis, nb::kw_only(), keywords..., keepdims);
    tensor.def(name, with_out(function), axis, nb::kw_only(), keywords..., keepdims,
               "out"_a = nb::none(), Unlocked(), docstring(m, name));
  };
  def_reduction("sum", spread<3>(sum), dtype);
  def_reduction("prod", spread<3>(prod), dtype);
  def_reduction("var", with_ddof(var, "var"), "correction"_a = 0.0, "ddof"_a = 0.0, dtype);
  def_reduction("std", with_ddof(plait::std, "std"), "correction"_a = 0.0, "ddof"_a = 0.0, dtype);
  def_reduction(
      "mean",
      [](const Tensor& x, const Axes& axes, optional<DType> type, bool keeps) {
        return mean(in_dtype(x, type), {axes, keeps});
      },
      dtype);
  def_reduction("logsumexp", spread<2>(logsumexp));
  def_reduction("max", spread<2>(max));
  def_reduction("min", spread<2>(min));
  def_with_method(m, tensor, "argmax", spread<2>(argmax), axis, nb::kw_only(), keepdims);
  def_with_method(m, tensor, "argmin", spread<2>(argmin), axis, nb::kw_only(), keepdims);
  def_reduction("all", spread<2>(all));
  def_reduction("any", spread<2>(any));
  def_reduction("count_nonzero", spread<2>(count_nonzero));

  def(m, "matmul", matmul, "x1"_a, "x2"_a);
  def(m, "semiring_matmul", semiring_matmul, "a"_a, "b"_a, "semiring"_a);
  def(m, "vecdot", spread<1>(vecdot), "x1"_a, "x2"_a, nb::kw_only(), "axis"_a = -1);
  def(m, "_tensordot",
      spread<1>(nb::overload_cast<const Tensor&, const Tensor&, TensordotOptions>(tensordot)));
  def(m, "_tensordot",
      nb::overload_cast<const Tensor&, const Tensor&, const Dims&, const Dims&>(tensordot));
}

}  // namespace plait::python
