#pragma once

#include "core/dtype.hpp"
#include "ir/value.hpp"

namespace plait::detail {

/// How many bits `order_key` needs. A narrow float has none set below its mantissa once it is
/// widened.
inline int key_bits(DType dtype) {
  const FloatFormat* format = info(dtype).format;
  return format != nullptr ? 9 + format->mantissa_bits : 8 * dtype.itemsize();
}

/// An unsigned integer that is ordered as x is sorted.
inline Value order_key(const Value& x) {
  const DType key = unsigned_type(compute_type(x.dtype()).itemsize());
  const std::uint64_t top_bit = std::uint64_t{1} << (key_bits(x.dtype()) - 1);
  if (x.dtype().kind() == Kind::signed_integer) return convert(x, key) + top_bit;
  if (!x.dtype().is_floating()) return convert(x, key);
  const Value magnitude = bitcast(abs(x), key) >> (iinfo(key).bits - key_bits(x.dtype()));
  return where(isnan(x), 2 * (top_bit - 1) + 1,
               where(x < 0, top_bit - magnitude, top_bit + magnitude));
}

}  // namespace plait::detail
