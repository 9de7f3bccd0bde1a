#include "plait/elementwise.hpp"

#include "binding.hpp"
#include "plait/creation.hpp"

namespace plait::python {
namespace {

struct Unary {
  const char* name;
  Tensor (*function)(const Tensor&);
};

struct Binary {
  const char* name;
  Tensor (*function)(const Operand&, const Operand&);
};

#define F(name) {#name, plait::name}
// clang-format off
constexpr Unary unary_functions[]{
    F(abs), F(negative), F(positive), F(sign), F(square), F(reciprocal), F(sqrt), F(rsqrt),
    F(cbrt), F(exp), F(exp2), F(expm1), F(log), F(log2), F(log10), F(log1p), F(sin), F(cos),
    F(tan), F(asin), F(acos), F(atan), F(sinh), F(cosh), F(tanh), F(asinh), F(acosh), F(atanh),
    F(floor), F(ceil), F(trunc), F(round), F(real), F(imag), F(conj), F(angle), F(isnan),
    F(isinf), F(isfinite), F(signbit), F(logical_not), F(bitwise_invert),
};
constexpr Binary binary_functions[]{
    F(add), F(subtract), F(multiply), F(divide), F(floor_divide), F(remainder), F(pow),
    F(maximum), F(minimum), F(atan2), F(hypot), F(logaddexp), F(copysign), F(nextafter),
    F(equal), F(not_equal), F(less), F(less_equal), F(greater), F(greater_equal),
    F(logical_and), F(logical_or), F(logical_xor), F(bitwise_and), F(bitwise_or),
    F(bitwise_xor), F(bitwise_left_shift), F(bitwise_right_shift),
};
// clang-format on
#undef F

}  // namespace

void bind_elementwise(nb::module_& m, TensorClass& tensor) {
  for (const Unary& unary : unary_functions) {
    const auto of_any = [function = unary.function](const Operand& x) {
      return x.tensor() != nullptr ? function(*x.tensor()) : function(full({}, x.scalar()));
    };
    def(m, unary.name, of_any, "x"_a);
  }
  for (const auto& [name, function] : binary_functions) def(m, name, function, "x1"_a, "x2"_a);
  for (const auto& [name, function] : {Unary{"abs", abs},
                                       {"sqrt", sqrt},
                                       {"exp", exp},
                                       {"log", log},
                                       {"tanh", tanh},
                                       {"round", round},
                                       {"conj", conj}}) {
    tensor.def(name, function, Unlocked(), docstring(m, name));
  }
  tensor.def_prop_ro("real", real, docstring(m, "real"))
      .def_prop_ro("imag", imag, docstring(m, "imag"));

  def(m, "mul_add", mul_add, "a"_a, "b"_a, "c"_a);
  def(m, "add_mul", add_mul, "a"_a, "b"_a, "c"_a);
  def(m, "where", where, "condition"_a, "x1"_a, "x2"_a);
  def_with_method(m, tensor, "clip", clip, "min"_a = nb::none(), "max"_a = nb::none());
  def_with_method(
      m, tensor, "astype",
      [](const Tensor& x, DType dtype, bool copy, const DeviceArgument& device) {
        return astype(x, dtype, {copy, resolve(device)});
      },
      "dtype"_a, nb::kw_only(), "copy"_a = true, "device"_a = nb::none());
}

}  // namespace plait::python
