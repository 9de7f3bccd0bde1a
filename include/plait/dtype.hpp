#pragma once

#include <array>
#include <complex>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

#include "plait/narrow_floats.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// The families of dtypes.
enum class Kind : std::uint8_t { boolean, signed_integer, unsigned_integer, floating, complex };

/// How a tensor stores its elements: a small handle to a descriptor.
class DType {
 public:
  /// Names the built-in dtypes, for `switch`.
  // clang-format off
  enum class Id : std::uint8_t {
    bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
    float16, bfloat16, float32, float64, float8_e4m3fn, float8_e5m2, complex64, complex128,
  };
  // clang-format on

  /// `float32`.
  constexpr DType() = default;
  constexpr explicit DType(Id id) : id_(id) {}
  /// The dtype of this name. Throws `TypeError` if there is none.
  explicit DType(std::string_view name);

  constexpr Id id() const { return id_; }
  /// `"float32"`, `"bool"` and so on.
  std::string_view name() const;
  /// Throws `TypeError` for a dtype from `register_dtype`, as all that follow do.
  Kind kind() const;
  /// Bytes an element.
  int itemsize() const;

  /// Whether it is a signed or an unsigned integer, which `bool` is not.
  bool is_integer() const {
    return kind() == Kind::signed_integer || kind() == Kind::unsigned_integer;
  }
  /// Whether it is a real floating-point type.
  bool is_floating() const { return kind() == Kind::floating; }
  /// Whether it is `complex64` or `complex128`.
  bool is_complex() const { return kind() == Kind::complex; }
  /// Whether it is floating or complex, and so can carry a gradient.
  bool is_inexact() const { return kind() >= Kind::floating; }

  friend constexpr bool operator==(DType, DType) = default;

 private:
  Id id_ = Id::float32;
};

inline constexpr DType bool_{DType::Id::bool_};
inline constexpr DType int8{DType::Id::int8};
inline constexpr DType int16{DType::Id::int16};
inline constexpr DType int32{DType::Id::int32};
inline constexpr DType int64{DType::Id::int64};
inline constexpr DType uint8{DType::Id::uint8};
inline constexpr DType uint16{DType::Id::uint16};
inline constexpr DType uint32{DType::Id::uint32};
inline constexpr DType uint64{DType::Id::uint64};
inline constexpr DType float16{DType::Id::float16};
inline constexpr DType bfloat16{DType::Id::bfloat16};
inline constexpr DType float32{DType::Id::float32};
inline constexpr DType float64{DType::Id::float64};
inline constexpr DType float8_e4m3fn{DType::Id::float8_e4m3fn};
inline constexpr DType float8_e5m2{DType::Id::float8_e5m2};
inline constexpr DType complex64{DType::Id::complex64};
inline constexpr DType complex128{DType::Id::complex128};

/// Every built-in dtype.
inline constexpr std::array all_dtypes{
    bool_,   int8,     int16,   int32,   int64,         uint8,       uint16,    uint32,    uint64,
    float16, bfloat16, float32, float64, float8_e4m3fn, float8_e5m2, complex64, complex128};

/// Writes the dtype's name.
std::ostream& operator<<(std::ostream& out, DType dtype);

/// The dtype that two dtypes promote to. Throws `TypeError` for `uint64` with a signed integer.
DType result_type(DType a, DType b);

/// Whether `from` promotes to `to`.
bool can_cast(DType from, DType to);

/// The limits of a floating-point dtype.
struct FloatInfo {
  int bits;
  double eps;
  double max;
  double min;
  double smallest_normal;
  DType dtype;
};

/// The limits of a floating dtype, or of a complex dtype's parts. Throws `TypeError` for others.
FloatInfo finfo(DType dtype);

/// The limits of an integer dtype.
struct IntegerInfo {
  int bits;
  std::uint64_t max;
  std::int64_t min;
  DType dtype;
};

/// The limits of an integer dtype. Throws `TypeError` for others.
IntegerInfo iinfo(DType dtype);

/// Whether `T` is one of `Options`.
template <class T, class... Options>
concept OneOf = (std::is_same_v<T, Options> || ...);

/// A C++ type that has a dtype.
template <class T>
concept Element =
    std::is_integral_v<T> || OneOf<T, float, double, Float16, BFloat16, Float8E4M3, Float8E5M2,
                                   std::complex<float>, std::complex<double>>;

/// The dtype that stores values of the C++ type `T`.
template <Element T>
inline constexpr DType dtype_of = [] {
  constexpr bool is_signed = std::is_signed_v<T>;
  if (OneOf<T, bool>) return bool_;
  if (OneOf<T, Float16>) return float16;
  if (OneOf<T, BFloat16>) return bfloat16;
  if (OneOf<T, float>) return float32;
  if (OneOf<T, double>) return float64;
  if (OneOf<T, Float8E4M3>) return float8_e4m3fn;
  if (OneOf<T, Float8E5M2>) return float8_e5m2;
  if (OneOf<T, std::complex<float>>) return complex64;
  if (OneOf<T, std::complex<double>>) return complex128;
  if (sizeof(T) == 1) return is_signed ? int8 : uint8;
  if (sizeof(T) == 2) return is_signed ? int16 : uint16;
  if (sizeof(T) == 4) return is_signed ? int32 : uint32;
  return is_signed ? int64 : uint64;
}();

}  // namespace plait
#pragma GCC visibility pop
