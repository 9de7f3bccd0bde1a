#pragma once

// What the binding files share: conversions of arguments, and one way to define a function.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "callable.hpp"
#include "gil.hpp"
#include "plait/tensor.hpp"

namespace nb = nanobind;

namespace plait::python {

using namespace nb::literals;
using std::int64_t;
using std::optional;
using TensorClass = nb::class_<Tensor>;
/// Lets other threads run Python during a call.
using Unlocked = nb::call_guard<GilRelease>;

void bind_runtime(nb::module_& m);
TensorClass bind_tensor(nb::module_& m);
void bind_interop(nb::module_& m, TensorClass& tensor);
void bind_elementwise(nb::module_& m, TensorClass& tensor);
void bind_creation(nb::module_& m);
void bind_manipulation(nb::module_& m, TensorClass& tensor);
void bind_reductions(nb::module_& m, TensorClass& tensor);
void bind_sorting(nb::module_& m);
void bind_statistics(nb::module_& m);
void bind_numeric(nb::module_& m);
void bind_special(nb::module_& parent);
void bind_transforms(nb::module_& m, TensorClass& tensor);
void bind_quant(nb::module_& parent);
void bind_blocks(nb::module_& m);
void bind_packed(nb::module_& parent);
void bind_checkpoints(nb::module_& parent);
void bind_sparse24(nb::module_& parent);
void bind_sparse(nb::module_& parent);
void bind_nn(nb::module_& m);
void bind_layers(nb::module_& parent);
void bind_optim(nb::module_& parent);
void bind_normalization(nb::module_& parent);
void bind_losses(nb::module_& parent);
void bind_attention(nb::module_& parent);
void bind_pooling(nb::module_& parent);
void bind_fft(nb::module_& parent);
void bind_distributed(nb::module_& parent);
void bind_random(nb::module_& parent);
void bind_io(nb::module_& m);
void bind_linalg(nb::module_& parent);
void bind_sparse_linalg(nb::module_& parent);
void bind_cycles(nb::module_& m);

/// Whether this thread is inside a function that `grad`, `jvp` or their like differentiates.
bool is_differentiating();
/// Whether work on x would be recorded for a gradient now.
bool records_gradient(const Tensor& x);
bool is_tracked_tensor(nb::handle object) noexcept;
/// Says that `function` would lose a tensor's gradient, and what to do.
std::string would_lose_gradient(const std::string& function);

/// The type slots of `Tensor`'s operators.
PyType_Slot* operator_slots();

/// The header's comment on `name` in a module or class, or an empty string.
const char* docstring(nb::handle scope, const char* name);

/// Defines a function or method with its header's comment. Other threads may run Python meanwhile.
template <class Scope, class Function, class... Extras>
void def(Scope& scope, const char* name, Function function, const Extras&... extras) {
  scope.def(name, function, extras..., Unlocked(), docstring(scope, name));
}

/// As `def`, for a read-only property.
template <class Class, class Getter>
void def_property(Class& owner, const char* name, Getter getter) {
  owner.def_prop_ro(name, getter, Unlocked(), docstring(owner, name));
}

/// Defines a function of a tensor and more, and the method of the same name.
template <class Function, class... Extras>
void def_with_method(nb::module_& m, TensorClass& tensor, const char* name, Function function,
                     const Extras&... extras) {
  def(m, name, function, "x"_a, extras...);
  tensor.def(name, function, extras..., Unlocked(), docstring(m, name));
}

/// A device, its name, or None. It is resolved inside the call, so that an error can say why.
using DeviceArgument = optional<std::variant<Device, std::string>>;

inline optional<Device> resolve(const DeviceArgument& argument) {
  if (!argument) return std::nullopt;
  return std::visit([](const auto& given) { return Device(given); }, *argument);
}

inline Device resolve_or_cpu(const DeviceArgument& argument) {
  return resolve(argument).value_or(Device());
}

/// The Python object of a dtype. There is one for each.
inline const DType* shared(DType dtype) {
  static constexpr auto every_id = [] {
    std::array<DType, 256> dtypes;
    for (std::size_t id = 0; id < dtypes.size(); ++id)
      dtypes[id] = DType(static_cast<DType::Id>(id));
    return dtypes;
  }();
  return &every_id[static_cast<std::size_t>(dtype.id())];
}

/// A float argument of a function that is being traced. `plait/_floats.py` makes it act as a float.
struct TracedFloat {
  Scalar value;
};

/// A Python or NumPy number, or nothing.
optional<Scalar> to_scalar(nb::handle object) noexcept;
nb::object from_scalar(const Scalar& scalar);
/// An integer, as the nearest one that has 64 bits. Throws Python's error for anything else.
int64_t to_saturated(nb::handle object);
/// An integer or a sequence of them, or nothing.
optional<Dims> to_dims(nb::handle object) noexcept;
/// What stands between brackets, with its lists on `device`. Throws `IndexError` for anything else.
Index to_index(nb::handle key, Device device);
/// The element of a tensor that has no axes and would lose no gradient, or nothing.
optional<Scalar> to_element(nb::handle object) noexcept;
/// `plait.asarray(object)`.
Tensor to_tensor(nb::handle object);

/// Parameters may come from a generator or a dict's values, not only from a list.
using ParameterList = nb::typed<nb::iterable, Tensor>;
/// Throws `TypeError`, naming `function`, for an item that is not a tensor.
std::vector<Tensor> to_tensors(const ParameterList& parameters, const std::string& function);

/// The second result of `vjp`.
struct Pullback {
  std::function<std::vector<Tensor>(const std::vector<Tensor>&)> function;
};

/// A scope that Python opens and closes.
template <class Scope>
struct Open {
  void close() { scope.reset(); }

  optional<Scope> scope;
};

/// Sets Python's error for the exception being handled, if it is one of Plait's; rethrows others.
void translate_error(const std::exception_ptr& error, void* payload = nullptr);

}  // namespace plait::python

namespace nanobind::detail {

/// As nanobind's, but it refuses a tensor whose gradient would be lost.
template <>
struct type_caster<double> {
  NB_TYPE_CASTER(double, const_name("float"))

  bool from_python(handle source, std::uint8_t flags, cleanup_list* /*cleanup*/) noexcept {
    return (PyFloat_CheckExact(source.ptr()) || !plait::python::is_tracked_tensor(source)) &&
           load_f64(source.ptr(), flags, &value);
  }

  static handle from_cpp(double number, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyFloat_FromDouble(number);
  }
};

template <>
struct type_caster<plait::Scalar> {
  NB_TYPE_CASTER(plait::Scalar, const_name("bool | int | float | complex"))

  bool from_python(handle source, std::uint8_t flags, cleanup_list* /*cleanup*/) noexcept {
    auto number = plait::python::to_scalar(source);
    if (!number && (flags & static_cast<std::uint8_t>(cast_flags::convert)) != 0)
      number = plait::python::to_element(source);
    if (number) value = *number;
    return number.has_value();
  }

  static handle from_cpp(const plait::Scalar& scalar, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    try {
      return plait::python::from_scalar(scalar).release();
    } catch (...) {
      return {};  // nanobind reports it as a failed conversion.
    }
  }
};

template <>
struct type_caster<plait::Operand> {
  using Value = plait::Operand;
  static constexpr auto Name =
      make_caster<plait::Tensor>::Name + const_name(" | ") + make_caster<plait::Scalar>::Name;
  template <class T>
  using Cast = const Value&;
  template <class T>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(handle source, std::uint8_t flags, cleanup_list* /*cleanup*/) noexcept {
    if (isinstance<plait::Tensor>(source)) {
      value = *inst_ptr<plait::Tensor>(source);
      return inst_ready(source);
    }
    const auto number = plait::python::to_scalar(source);
    if (number) value = *number;
    if (number || (flags & static_cast<std::uint8_t>(cast_flags::convert)) == 0)
      return number.has_value();
    converted = plait::python::array_as_tensor(source);
    if (converted.is_valid()) value = *inst_ptr<plait::Tensor>(converted);
    return converted.is_valid();
  }

  explicit operator const Value&() const { return value; }

  Value value{0};
  object converted;
};

template <>
struct type_caster<plait::Dims> {
  NB_TYPE_CASTER(plait::Dims, io_name("int | collections.abc.Sequence[int]", "tuple[int, ...]"))

  bool from_python(handle source, std::uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const auto dims = plait::python::to_dims(source);
    if (dims) value = *dims;
    return dims.has_value();
  }

  static handle from_cpp(const plait::Dims& dims, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    PyObject* result = PyTuple_New(std::ssize(dims));
    for (Py_ssize_t i = 0; result != nullptr && i < std::ssize(dims); ++i) {
      PyTuple_SetItem(result, i, PyLong_FromLongLong(dims[i]));
    }
    return result;
  }
};

template <>
struct type_caster<plait::Axes> {
  NB_TYPE_CASTER(plait::Axes, const_name("int | collections.abc.Sequence[int]"))

  bool from_python(handle source, std::uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (source.is_none()) return true;
    const auto dims = plait::python::to_dims(source);
    if (dims) value = *dims;
    return dims.has_value();
  }
};

}  // namespace nanobind::detail
