#pragma once

// A file's metadata as Python's numbers, strings and lists. A value has the type that its `dtype`
// names, as NumPy's do, and otherwise the one that llama.cpp most often wants.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "binding.hpp"
#include "plait/metadata.hpp"

namespace plait::python {

/// The type of plain integers, if they fit it: counts are unsigned, and token types are not.
constexpr DType usual_integer(bool in_list) { return in_list ? int32 : uint32; }

/// Bytes that are not UTF-8, as some tokens are, become surrogates and come back unchanged.
inline constexpr const char* keep_bytes = "surrogateescape";

class MetadataToPython {
 public:
  nb::object operator()(const io::MetadataValue& value) const { return std::visit(*this, value); }

  nb::object operator()(const std::string& bytes) const {
    PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), keep_bytes);
    if (text == nullptr) throw nb::python_error();
    return nb::steal(text);
  }

  template <Element T>
  nb::object operator()(T number) const {
    return marked(from_scalar(number), dtype_of<T>, false);
  }

  template <class Item>
  nb::object operator()(const std::vector<Item>& items) const {
    nb::list list;
    if constexpr (Element<Item>) {
      for (const Item item : items) list.append(from_scalar(item));
      return items.empty() ? with_dtype(list, dtype_of<Item>) : marked(list, dtype_of<Item>, true);
    } else {
      for (const Item& item : items) list.append((*this)(item));
      return list;
    }
  }

 private:
  static nb::object with_dtype(const nb::object& value, DType dtype) {
    return call_python(nb::module_::import_("plait._metadata").attr("with_dtype"), value, dtype);
  }

  /// Plain, if saving it would choose this type anyway.
  static nb::object marked(const nb::object& value, DType dtype, bool is_list) {
    const bool is_usual = dtype == bool_ || dtype == float32 || dtype == usual_integer(is_list);
    return is_usual ? value : with_dtype(value, dtype);
  }
};

class MetadataFromPython {
 public:
  explicit MetadataFromPython(const std::string& key)
      : subject_("save: the metadata \"" + key + '"') {}

  /// `dtype` is that of the list around the value.
  io::MetadataValue convert(nb::handle given, optional<DType> dtype = {}, int depth = 0) const {
    if (is_text(given)) return to_bytes(given);
    if (const optional<DType> own = dtype_named_by(given)) dtype = own;
    const nb::object value =
        nb::hasattr(given, "tolist") ? given.attr("tolist")() : nb::borrow(given);
    if (!is_list(value)) return to_numbers({to_number(value)}, dtype, false);
    // Far beyond what a file may have, this only stops a list that holds itself.
    if (depth > 100) throw ValueError(subject_ + " nests lists too deeply");

    const nb::list items(value);
    if (items.empty() ? !dtype : is_text(items[0])) {
      return convert_each(items, [&](nb::handle item) { return to_bytes(item); });
    }
    if (!items.empty() && is_array(items[0])) {
      return convert_each(items, [&](nb::handle item) {
        if (!is_array(item)) refuse(item, "a list of lists");
        return convert(item, dtype, depth + 1);
      });
    }
    return to_numbers(convert_each(items, [&](nb::handle item) { return to_number(item); }),
                      dtype ? dtype : common_dtype(items), true);
  }

 private:
  static bool is_text(nb::handle x) { return PyUnicode_Check(x.ptr()) || PyBytes_Check(x.ptr()); }
  static bool is_list(nb::handle x) { return PyList_Check(x.ptr()) || PyTuple_Check(x.ptr()); }
  static bool is_array(nb::handle x) { return !is_text(x) && nb::hasattr(x, "__len__"); }

  template <class Convert>
  static auto convert_each(const nb::list& items, const Convert& convert)
      -> std::vector<decltype(convert(items))> {
    std::vector<decltype(convert(items))> converted;
    converted.reserve(items.size());
    for (const nb::handle item : items) converted.push_back(convert(item));
    return converted;
  }

  /// None unless GGUF has that type.
  static optional<DType> dtype_named_by(nb::handle value) {
    if (!nb::hasattr(value, "dtype")) return std::nullopt;
    const nb::object dtype = value.attr("dtype");
    const std::string name = nb::str(nb::getattr(dtype, "name", dtype)).c_str();
    for (const DType known : all_dtypes) {
      if (known.name() != name) continue;
      if (!known.is_inexact() || known == float32 || known == float64) return known;
    }
    return std::nullopt;
  }

  /// The dtype that every item names, as in a list made from a NumPy array.
  static optional<DType> common_dtype(const nb::list& items) {
    const optional<DType> first = dtype_named_by(items[0]);
    const auto agrees = [&](nb::handle item) { return dtype_named_by(item) == first; };
    return first && std::all_of(items.begin(), items.end(), agrees) ? first : std::nullopt;
  }

  static DType usual_dtype(const std::vector<Scalar>& numbers, bool in_list) {
    double lowest = 0;
    double highest = 0;
    bool has_float = false;
    bool has_integer = false;
    bool needs_uint64 = false;
    for (const Scalar& number : numbers) {
      has_float |= number.dtype().is_floating();
      has_integer |= number.dtype().is_integer();
      needs_uint64 |= number.dtype() == uint64;
      const auto value = number.to<double>();
      if (!std::isfinite(value)) continue;
      lowest = std::min(lowest, value);
      highest = std::max(highest, value);
    }
    if (has_float) return std::max(-lowest, highest) <= finfo(float32).max ? float32 : float64;
    if (!has_integer) return bool_;
    for (const DType dtype : {usual_integer(in_list), usual_integer(!in_list)}) {
      const IntegerInfo range = iinfo(dtype);
      if (lowest >= static_cast<double>(range.min) && highest <= static_cast<double>(range.max))
        return dtype;
    }
    return needs_uint64 ? uint64 : int64;
  }

  [[noreturn]] void refuse(nb::handle value, const char* place) const {
    throw TypeError(subject_ + " has a " + nb::inst_name(value).c_str() + " in " + place +
                    "; values are numbers, strings, and lists of one kind of item");
  }

  std::string to_bytes(nb::handle text) const {
    if (!is_text(text)) refuse(text, "a list of strings");
    const auto bytes = nb::steal<nb::bytes>(
        PyBytes_Check(text.ptr()) ? text.inc_ref().ptr()
                                  : PyUnicode_AsEncodedString(text.ptr(), "utf-8", keep_bytes));
    if (!bytes.is_valid()) throw nb::python_error();
    return {bytes.c_str(), bytes.size()};
  }

  Scalar to_number(nb::handle value) const {
    const optional<Scalar> number = to_scalar(value);
    if (!number || number->dtype().is_complex()) refuse(value, "place of a real number");
    return *number;
  }

  io::MetadataValue to_numbers(const std::vector<Scalar>& numbers, optional<DType> given,
                               bool is_list) const {
    const DType dtype = given ? *given : usual_dtype(numbers, is_list);
    io::MetadataValue result;
    const auto convert_if_chosen = [&]<class T>(T element) {
      if (dtype != dtype_of<T>) return;
      std::vector<T> elements;
      for (const Scalar& number : numbers) {
        if (number.dtype().is_floating() && !dtype.is_floating())
          throw TypeError(subject_ + " has a float in a list of " + std::string(dtype.name()));
        number.store(dtype, &element, subject_.c_str());
        elements.push_back(element);
      }
      result = is_list ? io::MetadataValue(std::move(elements)) : io::MetadataValue(element);
    };
    std::apply([&](auto... zeros) { (convert_if_chosen(zeros), ...); },
               std::tuple<bool, std::int8_t, std::int16_t, std::int32_t, int64_t, std::uint8_t,
                          std::uint16_t, std::uint32_t, std::uint64_t, float, double>());
    return result;
  }

  std::string subject_;
};

}  // namespace plait::python
