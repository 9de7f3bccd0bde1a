#include "plait/sorting.hpp"

#include <bit>
#include <cmath>

#include "ops/kit/formula.hpp"
#include "ops/reductions/order_key.hpp"
#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"
#include "primitives/backend.hpp"
#include "primitives/rows.hpp"

namespace plait {

using detail::fail;
using detail::Formula;
using detail::key_bits;
using detail::order_key;
using detail::Sort;
using detail::Value;

namespace {

void require_order(DType dtype, const char* function) {
  if (dtype.is_complex()) fail<TypeError>(function, dtype, " numbers have no order");
}

Value directed_key(Value x, Value flipped) { return order_key(x) ^ flipped; }

std::uint64_t flipped_bits(DType dtype, bool descending) {
  return descending ? ~std::uint64_t{0} >> (64 - key_bits(dtype)) : 0;
}

bool is_compute_type(DType dtype) { return dtype == detail::compute_type(dtype); }

Tensor run_sort(const Tensor& rows, const Sort& sort) {
  const Tensor input = contiguous(rows.detach());
  return dispatch(sort, detail::no_rules, {&input});
}

/// The positions that sort each row.
Tensor sorting_positions(const Tensor& rows, bool descending, const char* function) {
  static const Formula keys("argsort", directed_key);
  const int bits = key_bits(rows.dtype());
  if (is_compute_type(rows.dtype())) {
    return run_sort(rows, Sort(function, Sort::Result::positions, descending, bits));
  }
  return run_sort(keys(rows, flipped_bits(rows.dtype(), descending)),
                  Sort(function, Sort::Result::positions, false, bits));
}

/// Equal integers cannot be told apart, so narrow ones are recovered from their sorted keys.
Tensor sorted_elements(const Tensor& rows, bool descending) {
  static const Formula keys("sort", directed_key);
  static const Formula elements(
      "sort", [](Value key, Value flipped, Value to) { return cast(key ^ flipped, to.dtype()); });
  const DType dtype = rows.dtype();
  const int bits = key_bits(dtype);
  if (is_compute_type(dtype))
    return run_sort(rows, Sort("sort", Sort::Result::elements, descending, bits));
  const std::uint64_t flipped = flipped_bits(dtype, descending);
  const std::uint64_t sign =
      dtype.kind() == Kind::signed_integer ? std::uint64_t{1} << (bits - 1) : 0;
  return elements(run_sort(keys(rows, flipped), Sort("sort", Sort::Result::elements, false, bits)),
                  flipped ^ sign, dtype);
}

/// The first k of `sorting_positions`. Those of a long row lie in the k blocks whose own first
/// elements come first, so only these blocks are sorted.
Tensor leading_positions(const Tensor& rows, std::int64_t k, bool descending) {
  static const Formula keys("topk", order_key);
  static const Formula position("topk", detail::Op::mul_add);
  // A GPU sorts such rows in one launch.
  constexpr std::int64_t longest_sorted_whole = 4096;
  // A CPU gives a row to one thread, so a longer one is first narrowed down by all.
  constexpr std::int64_t longest_selected = 1 << 18;
  const std::int64_t length = rows.shape(-1);
  const bool is_sparing = length >= 16 * k && k > 0;
  if (is_sparing && length >= 64 && length <= longest_selected && rows.device().type() == "cpu") {
    const Tensor wide = rows.astype(detail::compute_type(rows.dtype()), {.copy = false});
    Sort selection("topk", Sort::Result::positions, descending, key_bits(wide.dtype()));
    selection.leading = k;
    return run_sort(wide, selection);
  }
  if (length <= longest_sorted_whole || !is_sparing)
    return narrow(sorting_positions(rows, descending, "topk"), -1, 0, k);
  const auto width =
      std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(std::sqrt(length / k)), 256);
  const std::int64_t whole = length - length % width;
  const Shape batch = detail::sublist(rows.shape(), 0, -1);
  const Tensor blocks =
      narrow(rows, -1, 0, whole).reshape(detail::joined(batch, {whole / width, width}));
  // A maximum is NaN if any element is, as the order has it; a minimum needs the keys.
  const Tensor firsts =
      descending ? max(blocks, {.axis = -1})
                 : keys.bind(blocks).reduce(detail::Combine::minimum,
                                            detail::AxisSet(-1, blocks.ndim(), "topk"), false);
  // In their own order, which settles ties.
  const Tensor chosen = sort(leading_positions(firsts, k, descending));
  const TensorOptions on_device{.device = rows.device()};
  Tensor candidates =
      position(expand_dims(chosen, -1), width, arange(width, on_device)).flatten(-2);
  if (whole < length) {
    const Tensor rest = arange(whole, length, 1, on_device);
    candidates =
        concat({candidates, broadcast_to(rest, detail::joined(batch, rest.shape()))}, {-1});
  }
  return take_along_axis(candidates,
                         leading_positions(take_along_axis(rows, candidates), k, descending));
}

/// x with the axis to sort last.
Tensor rows_of(const Tensor& x, int axis, const char* function) {
  require_order(x.dtype(), function);
  return moveaxis(x, detail::normalize_axis(axis, x.ndim(), function), -1);
}

}  // namespace

Tensor argsort(const Tensor& x, SortOptions options) {
  const Tensor rows = rows_of(x.detach(), options.axis, "argsort");
  return moveaxis(sorting_positions(rows, options.descending, "argsort"), -1, options.axis)
      .contiguous();
}

Tensor sort(const Tensor& x, SortOptions options) {
  const Tensor rows = rows_of(x, options.axis, "sort");
  const Tensor sorted =
      !detail::is_narrow_float(x.dtype()) && !detail::is_tracked({&x})
          ? sorted_elements(rows, options.descending)
          : take_along_axis(rows, sorting_positions(rows.detach(), options.descending, "sort"));
  return moveaxis(sorted, -1, options.axis).contiguous();
}

TopkResult topk(const Tensor& x, std::int64_t k, TopkOptions options) {
  const Tensor rows = rows_of(x.detach(), options.axis, "topk");
  if (k < 0 || k > rows.shape(-1)) {
    fail<ValueError>("topk", "cannot take ", k, " elements from axis ", options.axis, " of ",
                     x.shape());
  }
  const Tensor positions =
      leading_positions(k == 0 ? narrow(rows, -1, 0, 0) : rows, k, options.largest);
  const Tensor indices = moveaxis(positions, -1, options.axis).copy();
  return {take_along_axis(x, indices, {options.axis}), indices};
}

// Without a kernel, a binary search that settles one bit of every position at a time.
Tensor searchsorted(const Tensor& x1, const Operand& x2, const SearchSortedOptions& options) {
  constexpr const char* function = "searchsorted";
  static const Formula key_beside(function, [](Value element, Value other) {
    return order_key(
        cast(element, detail::promote(element.dtype(), other.dtype(), "searchsorted")));
  });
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
  const bool is_right = options.side == "right";
  const DType sought = detail::Argument(x2).dtype;
  // Promotion could round an integer, which the comparisons never do.
  const bool is_mixed = x2.tensor() != nullptr ? x1.dtype().kind() != sought.kind()
                                               : x1.dtype().is_integer() && sought.is_floating();
  const detail::Search search(function, is_right);
  if (x2.tensor() != nullptr && !is_mixed && x1.size() > 0 && has_kernel(x1.device(), search)) {
    const Tensor keys = key_beside(sorted, sought);
    const Tensor targets = key_beside(*x2.tensor(), x1.dtype()).flatten();
    return dispatch(search, detail::no_rules, {&keys, &targets}).reshape(x2.tensor()->shape());
  }
  const auto passes = [&](const Tensor& element) {
    if (sought.is_floating()) return ~(is_right ? element > x2 : element >= x2);
    return is_right ? element <= x2 : element < x2;
  };
  Tensor known = zeros(x2.tensor() ? x2.tensor()->shape() : Shape(), {int64, x1.device()});
  for (std::uint64_t step = std::bit_floor<std::uint64_t>(x1.size()); step > 0; step /= 2) {
    const Tensor probed = probe(known, step, x1.size());
    const Tensor element = take(sorted, probed);
    known = is_mixed ? where(passes(element), probed + 1, known)
                     : advance(known, probed, element, x2, is_right);
  }
  return known;
}

}  // namespace plait
