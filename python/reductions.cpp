#include "options.hpp"
#include "plait/products.hpp"
#include "plait/reduction.hpp"

namespace plait::python {

void bind_reductions(nb::module_& m, TensorClass& tensor) {
  const auto axis = "axis"_a = nb::none();
  const auto keepdims = "keepdims"_a = false;
  const auto def_reduction = [&](const char* name, auto function, const auto&... keywords) {
    def_with_method(m, tensor, name, function, axis, nb::kw_only(), keywords..., keepdims);
  };
  def_reduction("sum", spread<3>(sum), "dtype"_a = nb::none());
  def_reduction("prod", spread<3>(prod), "dtype"_a = nb::none());
  def_reduction("var", spread<3>(var), "correction"_a = 0.0);
  def_reduction("std", spread<3>(plait::std), "correction"_a = 0.0);
  def_reduction("mean", spread<2>(mean));
  def_reduction("logsumexp", spread<2>(logsumexp));
  def_reduction("max", spread<2>(max));
  def_reduction("min", spread<2>(min));
  def_reduction("argmax", spread<2>(argmax));
  def_reduction("argmin", spread<2>(argmin));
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
