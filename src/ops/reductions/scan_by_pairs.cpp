// Brent and Kung's scan, which recurses on the totals of pairs: twice the work of a loop, in
// logarithmic depth. Short rows take Hillis and Steele's, which makes fewer calls.

#include "ops/reductions/scan_by_pairs.hpp"

#include "plait/creation.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"

namespace plait::detail {

Tensor scan_by_pairs(const Tensor& x, Tensor (*combine)(const Operand&, const Operand&)) {
  constexpr std::int64_t longest_doubled = 32;
  const std::int64_t n = x.shape(-1);
  if (n < 2) return x.copy();
  if (n <= longest_doubled) {
    Tensor rows = x;
    for (std::int64_t distance = 1; distance < n; distance *= 2) {
      const Tensor later =
          combine(narrow(rows, -1, 0, n - distance), narrow(rows, -1, distance, n - distance));
      rows = concat({narrow(rows, -1, 0, distance), later}, {.axis = -1});
    }
    return rows;
  }
  const auto every_other = [&](std::int64_t start, std::int64_t stop) {
    return x[{ellipsis, slice(start, stop, 2)}];
  };
  const Tensor odd = scan_by_pairs(combine(every_other(0, n - 1), every_other(1, n)), combine);
  const Tensor result = empty_like(x);
  result.set({ellipsis, 0}, x[{ellipsis, 0}]);
  result.set({ellipsis, slice(1, n, 2)}, odd);
  result.set({ellipsis, slice(2, n, 2)},
             combine(narrow(odd, -1, 0, (n - 1) / 2), every_other(2, n)));
  return result;
}

}  // namespace plait::detail
