#include "plait/metadata.hpp"

#include <utility>

#include "plait/dtype.hpp"
#include "platform/errors.hpp"

namespace plait::io {

std::string MetadataValue::type_name() const {
  return std::visit(
      []<class T>(const T& /*value*/) -> std::string {
        if constexpr (std::is_arithmetic_v<T>) {
          return std::string(dtype_of<T>.name());
        } else if constexpr (std::is_same_v<T, std::string>) {
          return "string";
        } else if constexpr (std::is_same_v<T, std::vector<MetadataValue>>) {
          return "array of arrays";
        } else {
          return "array of " + MetadataValue(typename T::value_type()).type_name();
        }
      },
      *this);
}

std::int64_t MetadataValue::integer() const {
  return std::visit(
      [&]<class T>(const T& value) -> std::int64_t {
        if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
          if (std::in_range<std::int64_t>(value)) return value;
          detail::fail<ValueError>("metadata", +value, " does not fit int64");
        }
        refuse("an integer");
      },
      *this);
}

double MetadataValue::number() const {
  return std::visit(
      [&]<class T>(const T& value) -> double {
        if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) {
          return static_cast<double>(value);
        }
        refuse("a number");
      },
      *this);
}

void MetadataValue::refuse(const std::string& wanted) const {
  detail::fail<TypeError>("metadata", "the value's type is ", type_name(), ", not ", wanted);
}

}  // namespace plait::io
