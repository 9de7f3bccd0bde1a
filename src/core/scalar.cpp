#include "plait/scalar.hpp"

#include <cmath>
#include <cstring>
#include <limits>
#include <ostream>
#include <utility>

#include "core/dtype.hpp"

namespace plait {
namespace {

template <class T>
concept Complex = OneOf<T, std::complex<float>, std::complex<double>>;

template <class Integer>
Integer truncate_saturating(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<Integer>(value);
}

template <class To, class From>
To convert(From value, const char* function) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (Complex<To>) {
    if constexpr (Complex<From>) {
      return To(value);
    } else {
      return To(static_cast<typename To::value_type>(value));
    }
  } else if constexpr (Complex<From>) {
    detail::fail<TypeError>(function, "the complex number ", value, " has no ", dtype_of<To>,
                            " value");
  } else if constexpr (std::is_floating_point_v<To>) {
    return static_cast<To>(value);
  } else if constexpr (!std::is_integral_v<To>) {
    return To(static_cast<double>(value));
  } else if constexpr (std::is_floating_point_v<From>) {
    return truncate_saturating<To>(value);
  } else {
    if (!std::in_range<To>(+value)) {
      detail::fail<ValueError>(function, "the integer ", value, " does not fit ", dtype_of<To>);
    }
    return static_cast<To>(value);
  }
}

template <class To>
To convert(Scalar::HugeInteger value, const char* function) {
  if (dtype_of<To>.is_integer()) {
    detail::fail<ValueError>(function, "the integer ", value.approximation, " does not fit ",
                             dtype_of<To>);
  }
  return convert<To>(value.approximation, function);
}

std::ostream& operator<<(std::ostream& out, Scalar::HugeInteger value) {
  return out << value.approximation;
}

}  // namespace

DType Scalar::dtype() const {
  constexpr std::array by_alternative{bool_, int64, uint64, float32, complex64, int64};
  return by_alternative[value_.index()];
}

void Scalar::store(DType dtype, void* element, const char* function) const {
  detail::visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    const T result = std::visit([&](auto number) { return convert<T>(number, function); }, value());
    std::memcpy(element, &result, sizeof(T));
  });
}

Scalar Scalar::load(DType dtype, const void* element) {
  if (dtype == bool_) return *static_cast<const std::uint8_t*>(element) != 0;
  return detail::visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    T value;
    std::memcpy(static_cast<void*>(&value), element, sizeof(T));
    return Scalar(value);
  });
}

std::ostream& operator<<(std::ostream& out, const Scalar& scalar) {
  std::visit([&](auto value) { out << value; }, scalar.value());
  return out;
}

}  // namespace plait
