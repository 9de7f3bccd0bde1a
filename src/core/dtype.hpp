#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "plait/dtype.hpp"
#include "platform/errors.hpp"

namespace plait::detail {

/// What the library knows of a dtype. Everything that is not a kernel's load or store asks here.
struct DTypeInfo {
  std::string_view name;
  Kind kind;
  int itemsize;
  /// The type that kernels convert it to on load.
  DType compute;
  /// Set for floats narrower than 32 bits.
  const FloatFormat* format = nullptr;
};

// In the order of `DType::Id`.
inline constexpr std::array<DTypeInfo, all_dtypes.size()> dtype_infos{{
    {"bool", Kind::boolean, 1, uint32},
    {"int8", Kind::signed_integer, 1, int32},
    {"int16", Kind::signed_integer, 2, int32},
    {"int32", Kind::signed_integer, 4, int32},
    {"int64", Kind::signed_integer, 8, int64},
    {"uint8", Kind::unsigned_integer, 1, uint32},
    {"uint16", Kind::unsigned_integer, 2, uint32},
    {"uint32", Kind::unsigned_integer, 4, uint32},
    {"uint64", Kind::unsigned_integer, 8, uint64},
    {"float16", Kind::floating, 2, float32, &Float16::format},
    {"bfloat16", Kind::floating, 2, float32, &BFloat16::format},
    {"float32", Kind::floating, 4, float32},
    {"float64", Kind::floating, 8, float64},
    {"float8_e4m3fn", Kind::floating, 1, float32, &Float8E4M3::format},
    {"float8_e5m2", Kind::floating, 1, float32, &Float8E5M2::format},
    {"complex64", Kind::complex, 8, complex64},
    {"complex128", Kind::complex, 16, complex128},
}};

/// Whether a user has registered it.
inline bool is_block_type(DType dtype) { return dtype.id() > DType::Id::complex128; }
/// Throws the `TypeError` of a function that takes no such dtype.
[[noreturn]] void refuse_block_type(DType dtype, const char* function);

/// Inline, since even the smallest operation asks several times.
inline const DTypeInfo& info(DType dtype) {
  if (is_block_type(dtype)) [[unlikely]]
    refuse_block_type(dtype, "DType");
  return dtype_infos[static_cast<std::size_t>(dtype.id())];
}

inline DType compute_type(DType dtype) { return info(dtype).compute; }
inline bool is_narrow_float(DType dtype) { return info(dtype).format != nullptr; }

/// The dtype of a complex dtype's parts; any other dtype itself.
DType real_type(DType dtype);
/// The complex dtype that holds values of `dtype`.
DType complex_type(DType dtype);
/// `dtype` if it is floating or complex, or else `float32`.
inline DType inexact_type(DType dtype) { return dtype.is_inexact() ? dtype : float32; }
/// The unsigned integer of 1, 2, 4 or 8 bytes.
DType unsigned_type(int itemsize);

/// Orders the kinds for promotion: bool, integer, floating, complex.
int kind_rank(DType dtype);
/// As `result_type`, with `function` named in the error.
DType promote(DType a, DType b, const char* function);
/// The dtype of a tensor combined with a scalar whose default dtype is `scalar`.
DType promote_with_scalar(DType tensor, DType scalar);

/// Calls `visitor(std::type_identity<T>())` with the C++ type of `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  using std::type_identity;
  // clang-format off
  switch (dtype.id()) {
    case DType::Id::bool_:         return visitor(type_identity<bool>());
    case DType::Id::int8:          return visitor(type_identity<std::int8_t>());
    case DType::Id::int16:         return visitor(type_identity<std::int16_t>());
    case DType::Id::int32:         return visitor(type_identity<std::int32_t>());
    case DType::Id::int64:         return visitor(type_identity<std::int64_t>());
    case DType::Id::uint8:         return visitor(type_identity<std::uint8_t>());
    case DType::Id::uint16:        return visitor(type_identity<std::uint16_t>());
    case DType::Id::uint32:        return visitor(type_identity<std::uint32_t>());
    case DType::Id::uint64:        return visitor(type_identity<std::uint64_t>());
    case DType::Id::float16:       return visitor(type_identity<Float16>());
    case DType::Id::bfloat16:      return visitor(type_identity<BFloat16>());
    case DType::Id::float32:       return visitor(type_identity<float>());
    case DType::Id::float64:       return visitor(type_identity<double>());
    case DType::Id::float8_e4m3fn: return visitor(type_identity<Float8E4M3>());
    case DType::Id::float8_e5m2:   return visitor(type_identity<Float8E5M2>());
    case DType::Id::complex64:     return visitor(type_identity<std::complex<float>>());
    case DType::Id::complex128:    return visitor(type_identity<std::complex<double>>());
  }
  // clang-format on
  throw TypeError("invalid dtype");
}

/// As `visit_dtype`, over `Types` only, so that nothing is instantiated for the rest.
template <class First, class... Rest, class Visitor>
decltype(auto) visit_among(DType dtype, Visitor&& visitor) {
  if constexpr (sizeof...(Rest) > 0) {
    if (dtype != dtype_of<First>) return visit_among<Rest...>(dtype, visitor);
  } else if (dtype != dtype_of<First>) {
    fail<TypeError>("kernel", "no variant for ", dtype);
  }
  return visitor(std::type_identity<First>());
}

/// As `visit_dtype`, over the six types that lowered programs compute in.
template <class Visitor>
decltype(auto) visit_compute_type(DType dtype, Visitor&& visitor) {
  return visit_among<float, double, std::int32_t, std::int64_t, std::uint32_t, std::uint64_t>(
      dtype, visitor);
}

}  // namespace plait::detail
