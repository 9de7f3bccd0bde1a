// `Tensor`'s operators, as type slots: for small tensors, a method call would take longer than the
// work. `stubs.pattern` has their signatures.

#include "plait/operators.hpp"

#include "binding.hpp"
#include "plait/products.hpp"
#include "plait/reduction.hpp"

namespace plait::python {
namespace {

/// Above this many elements an operator lets other threads run Python.
constexpr int64_t long_work = 1 << 12;

PyTypeObject* tensor_type() {
  static auto* const type = reinterpret_cast<PyTypeObject*>(nb::type<Tensor>().ptr());
  return type;
}

/// One side of an operator: a tensor, a number, or a NumPy array.
class Side {
 public:
  explicit Side(PyObject* object) {
    if (Py_TYPE(object) == tensor_type() && nb::inst_ready(object)) {
      tensor_ = nb::inst_ptr<Tensor>(object);
    } else {
      convert(object);
    }
  }

  explicit operator bool() const { return tensor_ != nullptr || number_; }
  const Tensor* tensor() const { return tensor_; }
  Operand operand() const { return tensor_ != nullptr ? Operand(*tensor_) : Operand(*number_); }
  int64_t size() const { return tensor_ != nullptr ? tensor_->size() : 1; }

 private:
  [[gnu::noinline]] void convert(PyObject* object) {
    number_ = to_scalar(object);
    if (!number_ &&
        (nb::isinstance<Tensor>(object) || nb::hasattr(object, "__array_interface__"))) {
      converted_ = to_tensor(object);
      tensor_ = &converted_;
    }
  }

  const Tensor* tensor_ = nullptr;
  optional<Scalar> number_;
  Tensor converted_;
};

PyObject* wrap(Tensor x) {
  nb::object result = nb::inst_alloc(reinterpret_cast<PyObject*>(tensor_type()));
  new (nb::inst_ptr<Tensor>(result)) Tensor(std::move(x));
  nb::inst_mark_ready(result);
  return result.release().ptr();
}

/// A slot must return null with Python's error set, not throw.
template <class Body>
PyObject* guarded(const Body& body) noexcept {
  try {
    try {
      return body();
    } catch (const Error&) {
      translate_error(std::current_exception());
    }
  } catch (nb::python_error& e) {
    e.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& e) {
    PyErr_SetString(PyExc_RuntimeError, e.what());
  }
  return nullptr;
}

template <class Work>
auto unlocked_if(bool is_long, const Work& work) {
  if (!is_long) return work();
  const GilRelease unlocked;
  return work();
}

using Binary = Tensor (*)(const Operand&, const Operand&);
using InPlace = const Tensor& (*)(const Tensor&, const Operand&);

/// Returns the result of `work(left, right)`, or the left object if that is an undefined tensor.
template <class Work>
PyObject* binary_slot(PyObject* left_object, PyObject* right_object, const Work& work) {
  return guarded([&] {
    const Side left(left_object);
    const Side right(right_object);
    if (!left || !right) return Py_NewRef(Py_NotImplemented);
    Tensor result = unlocked_if(std::max(left.size(), right.size()) > long_work,
                                [&] { return work(left.operand(), right.operand()); });
    return result.defined() ? wrap(std::move(result)) : Py_NewRef(left_object);
  });
}

template <Binary function>
PyObject* binary(PyObject* left, PyObject* right) {
  return binary_slot(left, right, function);
}

template <InPlace function>
PyObject* in_place(PyObject* left, PyObject* right) {
  return binary_slot(left, right, [](const Operand& x, const Operand& y) {
    function(*x.tensor(), y);
    return Tensor();
  });
}

template <Tensor (*function)(const Tensor&)>
PyObject* unary(PyObject* object) {
  return guarded([&] {
    const Side x(object);
    return wrap(unlocked_if(x.size() > long_work, [&] { return function(*x.tensor()); }));
  });
}

template <binaryfunc slot>
PyObject* without_modulus(PyObject* left, PyObject* right, PyObject* modulus) {
  return modulus == Py_None ? slot(left, right) : Py_NewRef(Py_NotImplemented);
}

PyObject* compare(PyObject* left, PyObject* right, int relation) {
  // In the order of Py_LT to Py_GE.
  constexpr std::array<Binary, 6> functions{less,      less_equal, equal,
                                            not_equal, greater,    greater_equal};
  return binary_slot(left, right, functions[relation]);
}

Tensor product(const Operand& x, const Operand& y) {
  if (x.tensor() == nullptr || y.tensor() == nullptr)
    throw TypeError("matmul: a number has no axes");
  return matmul(*x.tensor(), *y.tensor());
}

const Tensor& product_in_place(const Tensor& x, const Operand& y) {
  // The gradient needs the old values of x, which the result is about to overwrite.
  const Tensor result =
      product(x.requires_grad() || (y.tensor() && y.tensor()->requires_grad()) ? x.copy() : x, y);
  if (result.shape() != x.shape())
    throw ValueError("matmul: the product in place must have the shape of x");
  const DType dtype = result.dtype();
  if (dtype.is_inexact() != x.dtype().is_inexact() || dtype.is_integer() != x.dtype().is_integer())
    throw TypeError("matmul: the product in place must have the kind of x");
  return x.assign(result);
}

PyObject* quotient_and_remainder(PyObject* left, PyObject* right) {
  nb::object quotient = nb::steal(binary<floor_divide>(left, right));
  if (!quotient || quotient.is(nb::not_implemented())) return quotient.release().ptr();
  const nb::object rest = nb::steal(binary<remainder>(left, right));
  return rest ? PyTuple_Pack(2, quotient.ptr(), rest.ptr()) : nullptr;
}

/// Whether y is one of x's elements, or of its rows or matrices if y has axes.
Tensor has_part(const Operand& x, const Operand& y) {
  if (y.tensor() == nullptr || y.tensor()->ndim() == 0) return equal(x, y).any();
  const Shape& whole = x.tensor()->shape();
  const Shape& part = y.tensor()->shape();
  if (part.size() > whole.size() ||
      !std::equal(part.begin(), part.end(), whole.end() - part.size()))
    throw ValueError("in: the sought tensor must have the shape of the last axes of the other");
  Dims axes;
  while (axes.size() < part.size()) axes.push_back(-1 - std::ssize(axes));
  return all(equal(x, y), {.axis = axes}).any();
}

int contains(PyObject* self, PyObject* sought) {
  const nb::object found = nb::steal(guarded([&] {
    if (!PyList_Check(sought) && !PyTuple_Check(sought)) return binary_slot(self, sought, has_part);
    const Tensor part = to_tensor(sought).to_device(nb::cast<Tensor>(nb::handle(self)).device());
    return binary_slot(self, nb::cast(part).ptr(), has_part);
  }));
  return !found ? -1 : found.is(nb::not_implemented()) ? 0 : PyObject_IsTrue(found.ptr());
}

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

}  // namespace

PyType_Slot* operator_slots() {
  static std::array slots{
      slot(Py_nb_add, binary<add>),
      slot(Py_nb_subtract, binary<subtract>),
      slot(Py_nb_multiply, binary<multiply>),
      slot(Py_nb_true_divide, binary<divide>),
      slot(Py_nb_floor_divide, binary<floor_divide>),
      slot(Py_nb_remainder, binary<remainder>),
      slot(Py_nb_power, without_modulus<binary<pow>>),
      slot(Py_nb_and, binary<bitwise_and>),
      slot(Py_nb_or, binary<bitwise_or>),
      slot(Py_nb_xor, binary<bitwise_xor>),
      slot(Py_nb_lshift, binary<bitwise_left_shift>),
      slot(Py_nb_rshift, binary<bitwise_right_shift>),
      slot(Py_nb_matrix_multiply, binary<product>),
      slot(Py_nb_divmod, quotient_and_remainder),
      slot(Py_sq_contains, contains),
      slot(Py_nb_inplace_matrix_multiply, in_place<product_in_place>),
      slot(Py_nb_inplace_add, in_place<&operator+= >),
      slot(Py_nb_inplace_subtract, in_place<&operator-= >),
      slot(Py_nb_inplace_multiply, in_place<&operator*= >),
      slot(Py_nb_inplace_true_divide, in_place<&operator/= >),
      slot(Py_nb_inplace_floor_divide, in_place<floor_divide_in_place>),
      slot(Py_nb_inplace_remainder, in_place<&operator%= >),
      slot(Py_nb_inplace_power, without_modulus<in_place<pow_in_place>>),
      slot(Py_nb_inplace_and, in_place<&operator&= >),
      slot(Py_nb_inplace_or, in_place<&operator|= >),
      slot(Py_nb_inplace_xor, in_place<&operator^= >),
      slot(Py_nb_inplace_lshift, in_place<(&operator<<=)>),
      slot(Py_nb_inplace_rshift, in_place<(&operator>>=)>),
      slot(Py_nb_negative, unary<negative>),
      slot(Py_nb_positive, unary<positive>),
      slot(Py_nb_absolute, unary<abs>),
      slot(Py_nb_invert, unary<bitwise_invert>),
      slot(Py_tp_richcompare, compare),
      PyType_Slot{},
  };
  return slots.data();
}

}  // namespace plait::python
