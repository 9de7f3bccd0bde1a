// The class `Tensor`: its attributes, subscripts, and conversions to Python's own types.

#include <nanobind/stl/complex.h>
#include <nanobind/stl/tuple.h>

#include <utility>

#include "binding.hpp"
#include "plait/creation.hpp"
#include "plait/index.hpp"
#include "plait/ownership.hpp"
#include "plait/runtime.hpp"

namespace plait::python {
namespace {

IndexItem to_index_item(nb::handle item, Device device) {
  if (item.is_none()) return newaxis;
  if (item.is(nb::ellipsis())) return ellipsis;
  if (nb::isinstance<Tensor>(item)) return nb::cast<Tensor>(item);
  if (nb::isinstance<nb::slice>(item)) {
    const auto field = [&](const char* name) {
      const nb::object value = item.attr(name);
      return value.is_none() ? std::nullopt : optional(to_saturated(value));
    };
    return slice(field("start"), field("stop"), field("step").value_or(1));
  }
  const optional<Scalar> number = to_scalar(item);
  if (number && number->dtype() == bool_) return full({}, *number, {.device = device});
  if (!nb::isinstance<nb::str>(item) && nb::hasattr(item, "__len__")) {
    const Tensor positions = to_tensor(item).to_device(device);
    return positions.size() == 0 && positions.dtype() != bool_ ? positions.astype(int64)
                                                               : positions;
  }
  if (PyIndex_Check(item.ptr()) != 0) return to_saturated(item);
  throw IndexError("index: " + std::string(nb::repr(item).c_str()) +
                   " is not an integer, a slice, None, an ellipsis or an array");
}

}  // namespace

Index to_index(nb::handle key, Device device) {
  if (!nb::isinstance<nb::tuple>(key)) return to_index_item(key, device);
  Index index;
  for (const nb::handle item : key) index.items.push_back(to_index_item(item, device));
  return index;
}

namespace {

Tensor get_item(const Tensor& x, nb::handle key) {
  const Index index = to_index(key, x.device());
  const GilRelease unlocked;
  return x[index];
}

void set_item(const Tensor& x, nb::handle key, nb::handle given) {
  const Index index = to_index(key, x.device());
  const optional<Scalar> number = to_scalar(given);
  Tensor values;
  if (nb::isinstance<Tensor>(given)) {
    values = nb::cast<Tensor>(given);
  } else if (!number) {
    values = nb::cast<Tensor>(
        call_python(nb::module_::import_("plait._interop").attr("like"), given, x));
  }
  const GilRelease unlocked;
  x.set(index, number ? Operand(*number) : Operand(values));
}

std::vector<std::byte> read_bytes(const Tensor& x) {
  const GilRelease unlocked;
  return x.tobytes();
}

nb::bytes to_bytes(const Tensor& x) {
  const std::vector<std::byte> bytes = read_bytes(x);
  return nb::bytes(bytes.data(), bytes.size());
}

nb::object nest(const Tensor& x, int axis, const std::byte*& next) {
  if (axis == x.ndim()) {
    return from_scalar(Scalar::load(x.dtype(), std::exchange(next, next + x.dtype().itemsize())));
  }
  nb::list items;
  for (int64_t i = 0; i < x.shape(axis); ++i) items.append(nest(x, axis + 1, next));
  return items;
}

nb::any to_list(const Tensor& x) {
  const std::vector<std::byte> bytes = read_bytes(x);
  const std::byte* next = bytes.data();
  return nb::borrow<nb::any>(nest(x, 0, next));
}

nb::any item_of(const Tensor& x) {
  Scalar value;
  {
    const GilRelease unlocked;
    value = x.item();
  }
  return nb::borrow<nb::any>(from_scalar(value));
}

int64_t length_of(const Tensor& x) {
  if (x.ndim() == 0) throw TypeError("len: a tensor with no axes has no length");
  return x.shape(0);
}

/// The rows at these positions, each of which is made when it is asked for.
nb::typed<nb::iterator, Tensor> rows_of(const Tensor& x, int64_t start, int64_t stop, int step) {
  const nb::dict builtins = nb::builtins();
  return nb::iter(
      builtins["map"](nb::cast(x).attr("__getitem__"), builtins["range"](start, stop, step)));
}

/// Outside a transform, a number is mostly made of a loss to log it. Inside, `math.sin(x)` would
/// silently count as a constant.
void refuse_if_differentiated(const Tensor& x, const char* function) {
  if (is_differentiating() && records_gradient(x)) throw TypeError(would_lose_gradient(function));
}

template <class Number>
Number to_number(const Tensor& x) {
  refuse_if_differentiated(x, std::is_same_v<Number, double> ? "float" : "complex");
  return x.item<Number>();
}

/// A copy of a leaf is a leaf of its own, and that of a computed tensor keeps its history.
Tensor copy_of(const Tensor& x) {
  return detail::is_leaf(x) ? x.detach().copy().set_requires_grad(true) : x.copy();
}

/// The dtype's name, the shape, the device's name, the bytes, and whether it requires a gradient.
using Pickled = std::tuple<std::string, Shape, std::string, nb::bytes, bool>;

Pickled pickle(const Tensor& x) {
  refuse_if_differentiated(x, "pickle");
  return {std::string(x.dtype().name()), x.shape(), x.device().name(), to_bytes(x),
          x.requires_grad()};
}

void unpickle(Tensor* self, const Pickled& state) {
  const auto& [dtype, shape, device, bytes, requires_grad] = state;
  const std::span elements(static_cast<const std::byte*>(bytes.data()), bytes.size());
  new (self) Tensor(from_bytes(elements, DType(dtype), shape, {.device = Device(device)})
                        .set_requires_grad(requires_grad));
}

void bind_attributes(TensorClass& tensor) {
  const auto attribute = [&](const char* name, auto get) {
    tensor.def_prop_ro(name, get, docstring(tensor, name));
  };
  attribute("shape", [](const Tensor& x) { return x.shape(); });
  attribute("strides", &Tensor::strides);
  attribute("offset", &Tensor::offset);
  attribute("ndim", &Tensor::ndim);
  attribute("size", &Tensor::size);
  attribute("nbytes", &Tensor::nbytes);
  attribute("device", &Tensor::device);
  attribute("is_contiguous", &Tensor::is_contiguous);
  attribute("T", &Tensor::T);
  attribute("mT", &Tensor::mT);
  tensor.def_prop_ro(
      "dtype", [](const Tensor& x) { return shared(x.dtype()); }, nb::rv_policy::reference);
  tensor.def_prop_rw(
      "requires_grad", &Tensor::requires_grad,
      [](const Tensor& x, bool required) { x.set_requires_grad(required); },
      docstring(tensor, "requires_grad"));
  tensor.def_prop_rw("grad", &Tensor::grad, &Tensor::set_grad, nb::for_setter(nb::arg().none()),
                     Unlocked(), docstring(tensor, "grad"));
}

void bind_numbers(TensorClass& tensor) {
  tensor.def("item", item_of, docstring(tensor, "item"))
      .def("tolist", to_list, "The elements as nested lists of Python numbers.")
      .def("tobytes", to_bytes, docstring(tensor, "tobytes"))
      .def("__bool__", &Tensor::item<bool>, Unlocked())
      .def("__float__", to_number<double>, Unlocked())
      .def("__int__", [](const Tensor& x) { return nb::int_(nb::handle(item_of(x))); })
      .def("__complex__", to_number<std::complex<double>>, Unlocked())
      .def("__index__",
           [](const Tensor& x) {
             if (!x.dtype().is_integer() || x.ndim() != 0) {
               throw TypeError("index: only an integer tensor with no axes is an integer");
             }
             return nb::int_(nb::handle(item_of(x)));
           })
      .def(
          "__round__",
          [](const Tensor& x, optional<int> ndigits) {
            refuse_if_differentiated(x, "round");
            return nb::borrow<nb::any>(nb::builtins()["round"](item_of(x), ndigits));
          },
          "ndigits"_a = nb::none())
      .def("__format__", [](const Tensor& x, const nb::str& specification) {
        if (nb::len(specification) == 0) return nb::str(to_string(x).c_str());
        return nb::str(item_of(x).attr("__format__")(specification));
      });
}

}  // namespace

TensorClass bind_tensor(nb::module_& m) {
  TensorClass tensor(
      m, "Tensor", nb::type_slots(operator_slots()), nb::is_final(),
      "An n-dimensional array on some device. Make one with `asarray`, `zeros` and the like.");
  bind_attributes(tensor);
  bind_numbers(tensor);
  tensor.def("__getitem__", get_item, "key"_a.none())
      .def("__setitem__", set_item, "key"_a.none(), "values"_a)
      .def("__len__", length_of)
      .def("__iter__", [](const Tensor& x) { return rows_of(x, 0, length_of(x), 1); })
      .def("__reversed__", [](const Tensor& x) { return rows_of(x, length_of(x) - 1, -1, -1); })
      .def("__copy__", copy_of, Unlocked())
      .def(
          "__deepcopy__", [](const Tensor& x, nb::handle /*memo*/) { return copy_of(x); }, "memo"_a,
          Unlocked())
      // Tensors hash by identity, so that parameters can be the keys of a dict.
      .def("__hash__",
           [](nb::handle self) { return reinterpret_cast<std::uintptr_t>(self.ptr()) / 16; })
      .def(
          "__repr__", [](const Tensor& x) { return to_string(x); }, Unlocked())
      .def("__getstate__", pickle)
      .def("__setstate__", unpickle);

  def(tensor, "shares_storage_with", &Tensor::shares_storage_with, "other"_a);
  def(tensor, "record_stream", &Tensor::record_stream, "stream"_a);
  def(tensor, "detach", &Tensor::detach);
  def(
      tensor, "assign", [](const Tensor& x, const Operand& values) { x.assign(values); },
      "values"_a);
  def(
      tensor, "to_device",
      [](const Tensor& x, const DeviceArgument& device, const optional<Stream>& stream,
         bool non_blocking) {
        optional<StreamScope> scope;
        if (stream) scope.emplace(*stream);
        return x.to_device(resolve_or_cpu(device), {non_blocking});
      },
      "device"_a, nb::kw_only(), "stream"_a = nb::none(), "non_blocking"_a = false);
  def(
      tensor, "backward",
      [](const Tensor& y, const optional<Tensor>& gradient, bool create_graph) {
        y.backward(gradient, {create_graph});
      },
      "gradient"_a = nb::none(), "create_graph"_a = false);
  return tensor;
}

}  // namespace plait::python
