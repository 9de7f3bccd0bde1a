// Python's numbers and sequences as Plait's.

#include "binding.hpp"
#include "plait/autograd.hpp"

namespace plait::python {
namespace {

optional<Scalar> from_integer(PyObject* integer) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(integer, &overflow);
  if (overflow == 0) return value;
  const std::uint64_t large = PyLong_AsUnsignedLongLong(integer);
  if (PyErr_Occurred() == nullptr) return large;
  PyErr_Clear();
  const double approximation = PyLong_AsDouble(integer);
  if (PyErr_Occurred() == nullptr) return Scalar(Scalar::HugeInteger{approximation});
  PyErr_Clear();
  return std::nullopt;
}

optional<Scalar> from_builtin(PyObject* object) {
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyBool_Check(object)) return object == Py_True;
  if (PyLong_Check(object)) return from_integer(object);
  if (!PyComplex_Check(object)) return std::nullopt;
  return std::complex(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
}

}  // namespace

optional<Scalar> to_scalar(nb::handle object) noexcept {
  if (const optional<Scalar> number = from_builtin(object.ptr())) return number;
  if (nb::isinstance<TracedFloat>(object)) return nb::inst_ptr<TracedFloat>(object)->value;
  // NumPy's scalars describe themselves as arrays do, but cannot be indexed into.
  if (!nb::hasattr(object, "__array_interface__") || nb::hasattr(object, "__len__"))
    return std::nullopt;
  const nb::object item = nb::steal(PyObject_CallMethod(object.ptr(), "item", nullptr));
  if (item.is_valid()) return from_builtin(item.ptr());
  PyErr_Clear();
  return std::nullopt;
}

nb::object from_scalar(const Scalar& scalar) {
  return std::visit(
      []<class T>(T value) -> nb::object {
        if constexpr (std::is_same_v<T, std::complex<double>>) {
          return nb::steal(PyComplex_FromDoubles(value.real(), value.imag()));
        } else if constexpr (std::is_same_v<T, Scalar::HugeInteger>) {
          return nb::steal(PyLong_FromDouble(value.approximation));
        } else {
          return nb::cast(value);
        }
      },
      scalar.value());
}

int64_t to_saturated(nb::handle object) {
  const Py_ssize_t value = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

optional<Dims> to_dims(nb::handle object) noexcept {
  const auto to_size = [](nb::handle item, int64_t& size) {
    size = PyLong_AsLongLong(item.ptr());
    if (size != -1 || PyErr_Occurred() == nullptr) return true;
    PyErr_Clear();
    return false;
  };
  int64_t size = 0;
  if (!nb::isinstance<nb::tuple>(object) && to_size(object, size)) return Dims{size};
  const Py_ssize_t length = nb::isinstance<nb::str>(object) ? -1 : PySequence_Size(object.ptr());
  Dims dims;
  for (Py_ssize_t i = 0; i < length; ++i) {
    const nb::object item = nb::steal(PySequence_GetItem(object.ptr(), i));
    if (!item.is_valid() || !to_size(item, size)) break;
    dims.push_back(size);
  }
  PyErr_Clear();
  return std::ssize(dims) == length ? optional(dims) : std::nullopt;
}

Tensor to_tensor(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  return nb::cast<Tensor>(call_python(nb::module_::import_("plait").attr("asarray"), object));
}

nb::object array_as_tensor(nb::handle object) noexcept {
  try {
    if (!nb::hasattr(object, "__array_interface__") ||
        nb::len(nb::object(object.attr("shape"))) == 0)
      return {};
    return nb::cast(to_tensor(object));
  } catch (const std::exception&) {
    return {};  // nanobind reports the argument's type.
  }
}

bool is_tracked_tensor(nb::handle object) noexcept {
  return nb::isinstance<Tensor>(object) && nb::inst_ready(object) &&
         records_gradient(*nb::inst_ptr<Tensor>(object));
}

optional<Scalar> to_element(nb::handle object) noexcept {
  if (!nb::isinstance<Tensor>(object)) return std::nullopt;
  try {
    const auto x = nb::cast<Tensor>(object);
    if (x.ndim() != 0 || records_gradient(x)) return std::nullopt;
    const GilRelease unlocked;
    return x.item();
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

optional<std::string> to_dtype_name(nb::handle object) noexcept {
  try {
    if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
    return nb::cast<optional<std::string>>(
        call_python(nb::module_::import_("plait._dtypes").attr("name_of"), object));
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

bool records_gradient(const Tensor& x) { return is_grad_enabled() && x.requires_grad(); }

std::string would_lose_gradient(const std::string& function) {
  return function + ": the tensor requires a gradient, which would be lost; compute with Plait's " +
         "functions, or use detach() if no gradient is wanted";
}

std::vector<Tensor> to_tensors(const ParameterList& parameters, const std::string& function) {
  if (nb::isinstance<Tensor>(parameters))
    throw TypeError(function + ": the parameters are one Tensor; pass a list, as in [weight]");
  std::vector<Tensor> tensors;
  for (const nb::handle item : parameters) {
    if (!nb::isinstance<Tensor>(item)) throw TypeError(function + ": a parameter is not a Tensor");
    tensors.push_back(nb::cast<Tensor>(item));
  }
  return tensors;
}

}  // namespace plait::python
