#pragma once

#include <complex>
#include <cstdint>
#include <iosfwd>
#include <variant>

#include "plait/dtype.hpp"

#pragma GCC visibility push(default)
namespace plait {

namespace detail {
class VariableNumber;
}  // namespace detail

/// A number of any kind, held without loss. Beside a tensor it takes the tensor's dtype, unless it
/// is of a higher kind.
class Scalar {
 public:
  /// An integer of more than 64 bits, such as Python has. It fits floating dtypes only.
  struct HugeInteger {
    double approximation;
  };
  using Variant =
      std::variant<bool, std::int64_t, std::uint64_t, double, std::complex<double>, HugeInteger>;

  Scalar() : value_(std::int64_t{0}) {}
  template <Element T>
  Scalar(T value) : value_(widen(value)) {}
  explicit Scalar(HugeInteger value) : value_(value) {}

  /// The number, in the type that holds it.
  const Variant& value() const {
    if (variable_ != 0) note_read();
    return value_;
  }
  /// The default dtype of its kind: `bool`, `int64`, `float32` or `complex64`; `uint64` for an
  /// integer too large for `int64`.
  DType dtype() const;

  /// The value as a `T`, by the rules of casts. Throws `ValueError` for an integer that does not
  /// fit and `TypeError` for a complex number if `T` is real.
  template <Element T>
  T to() const {
    T result;
    store(dtype_of<T>, &result, "Scalar::to");
    return result;
  }

  /// Writes the value as one element of `dtype`. Throws as `to` does, naming `function`.
  void store(DType dtype, void* element, const char* function) const;
  /// Reads one element of `dtype`.
  static Scalar load(DType dtype, const void* element);

 private:
  friend class detail::VariableNumber;

  void note_read() const;
  template <class T>
  static Variant widen(T value) {
    if constexpr (OneOf<T, bool>) {
      return value;
    } else if constexpr (std::is_integral_v<T>) {
      const auto narrowed = static_cast<std::int64_t>(value);
      if (std::is_signed_v<T> || narrowed >= 0) return narrowed;
      return static_cast<std::uint64_t>(value);
    } else if constexpr (OneOf<T, std::complex<float>, std::complex<double>>) {
      return std::complex<double>(value);
    } else {
      return static_cast<double>(value);
    }
  }

  Variant value_;
  /// Which argument of a function that is being traced this is, or 0.
  std::uint64_t variable_ = 0;
};

/// Writes the number.
std::ostream& operator<<(std::ostream& out, const Scalar& scalar);

}  // namespace plait
#pragma GCC visibility pop
