// The logistic function, its inverse, and the terms of an entropy.

#include "ops/kit/require.hpp"
#include "plait/special.hpp"
#include "special/call.hpp"

namespace plait::special {

using detail::Formula;
using detail::Value;

Tensor expit(const Tensor& x) {
  static const Formula formula("expit", detail::Op::sigmoid);
  detail::require_real(x, "expit");
  return formula(x);
}

Tensor logit(const Tensor& p) {
  static const Formula formula("logit", [](Value given) {
    const Value share = to_inexact(given);
    // Near a half the odds are near 1, where their logarithm would lose digits.
    const Value is_small = share < 0.25;
    const Value small = where(is_small, share, 0.25);
    const Value large = where(is_small, 0.25, share);
    return where(is_small, log(small / (1 - small)), log1p((2 * large - 1) / (1 - large)));
  });
  detail::require_real(p, "logit");
  return formula(p);
}

Tensor xlogy(const Operand& x, const Operand& y) {
  static const Formula formula("xlogy", [](Value factor, Value given) {
    const DType dtype = detail::real_result(detail::common_type({factor, given}), "xlogy");
    const Value at = convert(given, dtype);
    return factor * log(where((factor == 0) & ((at <= 0) | isinf(at)), 1, at));
  });
  if (x.tensor() == nullptr && y.tensor() == nullptr)
    detail::fail<TypeError>("xlogy", "one argument at least must be a tensor");
  return formula(x, y);
}

}  // namespace plait::special
