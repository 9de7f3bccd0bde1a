#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "plait/errors.hpp"

// The keys and values that a file keeps beside its tensors.
#pragma GCC visibility push(default)
namespace plait {
namespace io {

struct MetadataValue;

/// One of the types, an array of one of them, or an array of arrays.
template <class... Types>
using ValueOrArray = std::variant<Types..., std::vector<Types>..., std::vector<MetadataValue>>;
/// The types of GGUF's values. Safetensors has only the string.
using MetadataVariant =
    ValueOrArray<std::string, bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t,
                 std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, float, double>;

/// A value with the type that it has in the file. llama.cpp insists on each key's type, which is
/// mostly `std::uint32_t` for a count and `float` for a real number.
struct MetadataValue : MetadataVariant {
  using MetadataVariant::MetadataVariant;

  /// Such as `"uint32"`, `"string"` or `"array of float32"`.
  std::string type_name() const;

  /// The value, if it has exactly this type. Throws `TypeError` otherwise.
  template <class T>
  const T& get() const {
    if (const T* value = std::get_if<T>(this)) return *value;
    refuse(MetadataValue(std::in_place_type<T>).type_name());
  }
  /// An integer of any width. Throws `TypeError` for other values, and `ValueError` beyond `int64`.
  std::int64_t integer() const;
  /// An integer or a float of any width. Throws `TypeError` for other values.
  double number() const;

 private:
  [[noreturn]] void refuse(const std::string& wanted) const;
};

/// Values by key.
struct Metadata : std::map<std::string, MetadataValue> {
  using map::map;
  Metadata() = default;
  /// Values that are all text.
  Metadata(const std::map<std::string, std::string>& texts) : map(texts.begin(), texts.end()) {}
};

}  // namespace io
}  // namespace plait
#pragma GCC visibility pop
