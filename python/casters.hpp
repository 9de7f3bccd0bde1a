#pragma once

// Lets a parameter that is a dtype or a tensor take what NumPy's users pass for one.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>

#include <string>

#include "plait/tensor.hpp"

namespace plait::python {

/// The name in `"float32"`, `np.float32`, `np.dtype("f4")` or `float`, or nothing for other things.
std::optional<std::string> to_dtype_name(nanobind::handle object) noexcept;
/// A tensor of a NumPy array with axes, or null for anything else.
nanobind::object array_as_tensor(nanobind::handle object) noexcept;

/// `self` in a constructor of a dtype. nanobind knows a constructor by the plain name of that type.
struct NewDType {
  DType* place;
};

}  // namespace plait::python

namespace nanobind::detail {

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): casters have no virtual methods.

/// A name is looked up only when the call is made, so that an error can say what is wrong with it.
template <>
struct type_caster<plait::DType> : type_caster_base<plait::DType> {
  using Base = type_caster_base<plait::DType>;
  static constexpr auto Name = io_name("plait._core.DType | str | type", "plait._core.DType");

  bool from_python(handle source, std::uint8_t flags, cleanup_list* cleanup) noexcept {
    if (Base::from_python(source, flags, cleanup)) return true;
    name = plait::python::to_dtype_name(source);
    return name.has_value();
  }

  template <class T>
  bool can_cast() const noexcept {
    if (!name) return Base::can_cast<T>();
    try {
      return std::ignore = plait::DType(*name), true;
    } catch (const std::exception&) {
      return false;
    }
  }

  operator plait::DType*() {
    return name ? &(named = plait::DType(*name)) : Base::operator Type*();
  }
  operator plait::DType&() { return name ? named = plait::DType(*name) : Base::operator Type&(); }
  operator plait::DType&&() { return std::move(operator plait::DType&()); }

  std::optional<std::string> name;
  plait::DType named;
};

template <>
struct type_caster<plait::python::NewDType> : type_caster_base<plait::DType> {
  template <class T>
  using Cast = plait::python::NewDType;
  explicit operator plait::python::NewDType() { return {operator plait::DType*()}; }
};

template <>
struct type_caster<std::optional<plait::DType>> : optional_caster<std::optional<plait::DType>> {
  bool from_python(handle source, std::uint8_t flags, cleanup_list* cleanup) noexcept {
    is_given = !source.is_none();
    return !is_given || given.from_python(source, flags, cleanup);
  }

  template <class T>
  using Cast = Value;
  explicit operator Value() { return is_given ? Value(given.operator plait::DType&()) : Value(); }

  bool is_given = false;
  type_caster<plait::DType> given;
};

template <>
struct type_caster<plait::Tensor> : type_caster_base<plait::Tensor> {
  bool from_python(handle source, std::uint8_t flags, cleanup_list* cleanup) noexcept {
    if (type_caster_base::from_python(source, flags, cleanup)) return true;
    if ((flags & static_cast<std::uint8_t>(cast_flags::convert)) == 0) return false;
    converted = plait::python::array_as_tensor(source);
    return converted.is_valid() && type_caster_base::from_python(converted, flags, cleanup);
  }

  object converted;
};

// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace nanobind::detail
