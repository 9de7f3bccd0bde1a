#pragma once

// Spreads the fields of structs: options into keyword arguments, and results into tuples.

#include <nanobind/stl/tuple.h>

#include <tuple>
#include <utility>

#include "binding.hpp"
#include "plait/fields.hpp"
#include "plait/optional_list.hpp"

namespace plait::python {

using detail::with_fields;

/// How a field of an options struct is passed from Python.
template <class Field>
struct Keyword {
  using Type = const Field&;
  static Field value(const Field& given) { return given; }
};

template <>
struct Keyword<optional<Device>> {
  using Type = const DeviceArgument&;
  static optional<Device> value(const DeviceArgument& given) { return resolve(given); }
};

template <class List>
struct Keyword<OptionalList<List>> : Keyword<optional<List>> {};

template <class... T>
struct Types {};

/// The types of the fields of an options struct.
template <std::size_t Count, class Options>
auto field_types(const Options& options) {
  return with_fields<Count>(options, []<class... T>(const T&...) { return Types<T...>(); });
}

/// A result of `Count` fields as a tuple.
template <std::size_t Count, class Result>
auto as_tuple(const Result& result) {
  return with_fields<Count>(result,
                            [](const auto&... fields) { return std::make_tuple(fields...); });
}

/// `function` with its last parameter, a struct of `Count` fields, replaced by those fields. If the
/// struct gains one, this stops compiling until the binding names it.
template <std::size_t Count, class Result, class... Parameters>
auto spread(Result (*function)(Parameters...)) {
  using All = std::tuple<Parameters...>;
  using Options = std::decay_t<std::tuple_element_t<sizeof...(Parameters) - 1, All>>;
  using Fields = decltype(field_types<Count>(std::declval<Options>()));
  return [function]<std::size_t... I, class... Field>(std::index_sequence<I...>, Types<Field...>) {
    return [function](const std::tuple_element_t<I, All>&... leading,
                      typename Keyword<Field>::Type... fields) {
      return function(leading..., Options{Keyword<Field>::value(fields)...});
    };
  }(std::make_index_sequence<sizeof...(Parameters) - 1>(), Fields());
}

/// A function that makes a tensor, with `requires_grad` as one more parameter.
template <class Function>
auto with_requires_grad(Function make) {
  return [make]<class... Parameters>(Tensor (Function::*)(Parameters...) const) {
    return [make](Parameters... arguments, bool requires_grad) {
      const Tensor x = make(arguments...);
      return requires_grad ? x.set_requires_grad() : x;
    };
  }(&Function::operator());
}

}  // namespace plait::python
