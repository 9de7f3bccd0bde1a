#include "distributed/encoding.hpp"

#include <limits>

#include "ops/kit/formula.hpp"

namespace plait::detail::cluster {
namespace {

constexpr const char* all_reduce_name = "all_reduce";

DType signed_type(DType dtype) { return dtype.itemsize() == 8 ? int64 : int32; }

std::int64_t largest(DType dtype) {
  return dtype.itemsize() == 8 ? std::numeric_limits<std::int64_t>::max()
                               : std::numeric_limits<std::int32_t>::max();
}

/// Turns a float's bits into an integer of the same order, and back.
Value reordered(const Value& bits) { return where(bits < 0, bits ^ largest(bits.dtype()), bits); }

/// Likewise for an unsigned integer's.
Value offset(const Value& bits) { return bits ^ ~largest(bits.dtype()); }

Tensor to_keys(const Tensor& x, Reduction reduction) {
  // Both ends of the integers' range stand for NaN.
  static const Formula keys(all_reduce_name, [](Value x, Value nan) {
    const DType type = signed_type(x.dtype());
    if (x.dtype().is_floating()) return where(isnan(x), nan, reordered(bitcast(x, type)));
    return x.dtype().kind() == Kind::unsigned_integer ? offset(cast(x, type)) : cast(x, type);
  });
  return keys(x, reduction == Reduction::max ? largest(x.dtype()) : ~largest(x.dtype()));
}

Tensor from_keys(const Tensor& keys, DType dtype) {
  static const Formula values(all_reduce_name, [](Value key, Value model) {
    const DType type = model.dtype();
    if (type.is_floating()) return cast(bitcast(reordered(key), compute_type(type)), type);
    return cast(type.kind() == Kind::unsigned_integer ? offset(key) : key, type);
  });
  return values(keys, dtype);
}

bool compares(Reduction reduction) {
  return reduction == Reduction::min || reduction == Reduction::max;
}

}  // namespace

Tensor encode(const Tensor& x, Reduction reduction) {
  if (compares(reduction)) return to_keys(x, reduction);
  const DType dtype = reduction == Reduction::mean ? inexact_type(x.dtype()) : x.dtype();
  return x.astype(dtype.is_inexact() ? compute_type(dtype) : signed_type(dtype), {.copy = false});
}

Tensor decode(const Tensor& reduced, Reduction reduction, DType dtype, int size) {
  static const Formula mean(all_reduce_name, [](Value sum, Value count, Value model) {
    return cast(sum / count, model.dtype());
  });
  if (compares(reduction)) return from_keys(reduced, dtype);
  if (reduction == Reduction::mean) return mean(reduced, size, inexact_type(dtype));
  return reduced.astype(dtype, {.copy = false});
}

}  // namespace plait::detail::cluster
