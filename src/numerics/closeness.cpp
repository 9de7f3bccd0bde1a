// Comparing whole tensors, and comparing within a tolerance.

#include "ops/reductions/offsets.hpp"
#include "plait/numeric.hpp"
#include "plait/operators.hpp"
#include "primitives/backend.hpp"

namespace plait {

using detail::Value;

Tensor isclose(const Operand& a, const Operand& b, CloseOptions options) {
  static const detail::Formula formula(
      "isclose", [](Value x, Value y, Value rtol, Value atol, Value equal_nan, Value widest) {
        const DType common = detail::common_type({x, y});
        const DType dtype = common.is_inexact() ? detail::compute_type(common) : widest.dtype();
        const Value left = convert(x, dtype);
        const Value right = convert(y, dtype);
        const Value is_near = abs(difference(x, y, dtype)) <= abs(right) * rtol + atol;
        return where(isinf(left) | isinf(right), left == right, is_near) |
               (isnan(left) & isnan(right) & equal_nan);
      });
  const Tensor* leader = a.tensor() != nullptr ? a.tensor() : b.tensor();
  if (leader == nullptr) detail::fail<TypeError>("isclose", "a or b must be a tensor");
  return formula(a, b, options.rtol, options.atol, options.equal_nan,
                 detail::widest_float(leader->device()));
}

bool allclose(const Operand& a, const Operand& b, CloseOptions options) {
  return isclose(a, b, options).all().item<bool>();
}

bool array_equal(const Tensor& a, const Tensor& b, EqualOptions options) {
  if (a.shape() != b.shape()) return false;
  const Tensor same = a == b;
  return (options.equal_nan ? same | (isnan(a) & isnan(b)) : same).all().item<bool>();
}

}  // namespace plait
