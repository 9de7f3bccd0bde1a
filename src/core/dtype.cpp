#include "core/dtype.hpp"

#include <cmath>
#include <limits>
#include <ostream>

#include "core/block_types.hpp"

namespace plait {
namespace detail {
namespace {

bool has_no_common_type(DType a, DType b) {
  return (a == uint64 && b.kind() == Kind::signed_integer) ||
         (b == uint64 && a.kind() == Kind::signed_integer);
}

DType promote_mixed_signs(DType signed_one, DType unsigned_one) {
  if (signed_one.itemsize() > unsigned_one.itemsize()) return signed_one;
  return unsigned_one == uint8 ? int16 : unsigned_one == uint16 ? int32 : int64;
}

template <class Float>
FloatInfo native_float_info() {
  using Limits = std::numeric_limits<Float>;
  return {8 * sizeof(Float), Limits::epsilon(), Limits::max(),
          Limits::lowest(),  Limits::min(),     dtype_of<Float>};
}

}  // namespace

DType real_type(DType dtype) {
  return dtype == complex64 ? float32 : dtype == complex128 ? float64 : dtype;
}

DType complex_type(DType dtype) { return real_type(dtype) == float64 ? complex128 : complex64; }

DType unsigned_type(int itemsize) {
  return itemsize == 1 ? uint8 : itemsize == 2 ? uint16 : itemsize == 4 ? uint32 : uint64;
}

int kind_rank(DType dtype) {
  return dtype == bool_ ? 0 : dtype.is_integer() ? 1 : dtype.is_floating() ? 2 : 3;
}

DType promote(DType a, DType b, const char* function) {
  if (a == b) return a;
  if (has_no_common_type(a, b)) {
    fail<TypeError>(function, "no integer holds both ", a, " and ", b, "; cast one of them");
  }
  if (kind_rank(a) < kind_rank(b)) std::swap(a, b);
  if (a.is_complex() && b == float64) return complex128;
  if (kind_rank(a) > kind_rank(b)) return a;
  if (a.kind() != b.kind()) {
    return a.kind() == Kind::signed_integer ? promote_mixed_signs(a, b) : promote_mixed_signs(b, a);
  }
  if (a.itemsize() == b.itemsize()) return float32;
  return a.itemsize() > b.itemsize() ? a : b;
}

DType promote_with_scalar(DType tensor, DType scalar) {
  if (kind_rank(scalar) <= kind_rank(tensor)) return tensor;
  return scalar.is_complex() ? complex_type(tensor) : scalar;
}

}  // namespace detail

using detail::fail;

DType::DType(std::string_view name) {
  for (const DType dtype : all_dtypes) {
    if (dtype.name() == name) {
      id_ = dtype.id();
      return;
    }
  }
  const std::optional<DType> registered = detail::find_block_type(name);
  if (!registered) fail<TypeError>("DType", "no dtype is named \"", name, '"');
  id_ = registered->id();
}

std::string_view DType::name() const {
  if (detail::is_block_type(*this)) return detail::block_type(*this).name;
  return detail::info(*this).name;
}

Kind DType::kind() const { return detail::info(*this).kind; }
int DType::itemsize() const { return detail::info(*this).itemsize; }

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << dtype.name(); }

DType result_type(DType a, DType b) { return detail::promote(a, b, "result_type"); }

bool can_cast(DType from, DType to) {
  return !detail::has_no_common_type(from, to) && result_type(from, to) == to;
}

FloatInfo finfo(DType dtype) {
  if (!dtype.is_inexact()) fail<TypeError>("finfo", dtype, " is not a floating-point dtype");
  if (detail::real_type(dtype) == float32) return detail::native_float_info<float>();
  if (detail::real_type(dtype) == float64) return detail::native_float_info<double>();
  const FloatFormat& format = *detail::info(dtype).format;
  const std::uint32_t overflow = format.encode(std::numeric_limits<double>::infinity());
  const double largest = format.decode(format.has_infinity ? overflow - 1 : overflow);
  return {.bits = 8 * dtype.itemsize(),
          .eps = std::ldexp(1.0, -format.mantissa_bits),
          .max = largest,
          .min = -largest,
          .smallest_normal = format.decode(1U << format.mantissa_bits),
          .dtype = dtype};
}

IntegerInfo iinfo(DType dtype) {
  if (!dtype.is_integer()) fail<TypeError>("iinfo", dtype, " is not an integer dtype");
  const int bits = 8 * dtype.itemsize();
  const std::uint64_t all_ones = ~std::uint64_t{0} >> (64 - bits);
  if (dtype.kind() == Kind::unsigned_integer) return {bits, all_ones, 0, dtype};
  return {bits, all_ones / 2, -static_cast<std::int64_t>(all_ones / 2) - 1, dtype};
}

}  // namespace plait
