#include "plait/sorting.hpp"

#include <bit>

#include "ops/formula.hpp"
#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "primitives/rows.hpp"

namespace plait {

using detail::fail;
using detail::Formula;
using detail::Value;

namespace {

/// How many bits `order_key` needs. A narrow float has none set below its mantissa once it is
/// widened.
int key_bits(DType dtype) {
  const FloatFormat* format = detail::info(dtype).format;
  return format != nullptr ? 9 + format->mantissa_bits : 8 * dtype.itemsize();
}

/// An unsigned integer that is ordered as x is sorted.
Value order_key(const Value& x) {
  const DType key = detail::unsigned_type(detail::compute_type(x.dtype()).itemsize());
  const std::uint64_t top_bit = std::uint64_t{1} << (key_bits(x.dtype()) - 1);
  if (x.dtype().kind() == Kind::signed_integer) return convert(x, key) + top_bit;
  if (!x.dtype().is_floating()) return convert(x, key);
  const Value magnitude = bitcast(abs(x), key) >> (iinfo(key).bits - key_bits(x.dtype()));
  return where(isnan(x), 2 * (top_bit - 1) + 1,
               where(x < 0, top_bit - magnitude, top_bit + magnitude));
}

void require_order(DType dtype, const char* function) {
  if (dtype.is_complex()) fail<TypeError>(function, dtype, " numbers have no order");
}

Tensor sorting_positions(const Tensor& x, int axis, bool descending, const char* function) {
  static const Formula keys(
      "argsort", [](Value element, Value flipped) { return order_key(element) ^ flipped; });
  require_order(x.dtype(), function);
  axis = detail::normalize_axis(axis, x.ndim(), function);
  const int bits = key_bits(x.dtype());
  const Tensor rows =
      keys(moveaxis(x, axis, -1), descending ? ~std::uint64_t{0} >> (64 - bits) : 0);
  return moveaxis(dispatch(detail::Argsort(function, bits), detail::no_rules, {&rows}), -1, axis);
}

}  // namespace

Tensor argsort(const Tensor& x, SortOptions options) {
  return sorting_positions(x, options.axis, options.descending, "argsort").contiguous();
}

Tensor sort(const Tensor& x, SortOptions options) {
  return take_along_axis(x, sorting_positions(x, options.axis, options.descending, "sort"),
                         {options.axis});
}

TopkResult topk(const Tensor& x, std::int64_t k, TopkOptions options) {
  const int axis = detail::normalize_axis(options.axis, x.ndim(), "topk");
  if (k < 0 || k > x.shape(axis)) {
    fail<ValueError>("topk", "cannot take ", k, " elements from axis ", axis, " of ", x.shape());
  }
  const Tensor indices =
      narrow(sorting_positions(x, axis, options.largest, "topk"), axis, 0, k).copy();
  return {take_along_axis(x, indices, {axis}), indices};
}

// A binary search that settles one bit of every position at a time.
Tensor searchsorted(const Tensor& x1, const Operand& x2, const SearchSortedOptions& options) {
  constexpr const char* function = "searchsorted";
  static const Formula probe(function, [](Value known, Value step, Value size) {
    return minimum(known + step, size) - 1;
  });
  static const Formula advance(
      function, [](Value known, Value probed, Value element, Value sought, Value passes_equal) {
        const DType common = detail::common_type({element, sought});
        const Value key = order_key(cast(element, common));
        const Value target = order_key(cast(sought, common));
        return where((key < target) | ((key == target) & passes_equal), probed + 1, known);
      });
  if (x1.ndim() != 1) fail<ValueError>(function, "x1 is ", x1.shape(), " but must be a vector");
  if (options.side != "left" && options.side != "right") {
    fail<ValueError>(function, "the side \"", options.side, "\" is neither left nor right");
  }
  if (options.sorter && options.sorter->shape() != x1.shape()) {
    fail<ValueError>(function, "x1 is ", x1.shape(), " but the sorter is ",
                     options.sorter->shape());
  }
  require_order(x1.dtype(), function);
  require_order(detail::Argument(x2).dtype, function);

  const auto scope = no_grad();
  const Tensor sorted = options.sorter ? take(x1, *options.sorter) : x1;
  Tensor known = zeros(x2.tensor() ? x2.tensor()->shape() : Shape(), {int64, x1.device()});
  for (std::uint64_t step = std::bit_floor<std::uint64_t>(x1.size()); step > 0; step /= 2) {
    const Tensor probed = probe(known, step, x1.size());
    known = advance(known, probed, take(sorted, probed), x2, options.side == "right");
  }
  return known;
}

}  // namespace plait
