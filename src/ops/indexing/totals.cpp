#include "ops/indexing/totals.hpp"

#include <bit>

#include "dispatch/trace.hpp"
#include "ops/indexing/repeats.hpp"
#include "ops/indexing/write.hpp"
#include "ops/kit/formula.hpp"
#include "ops/kit/rules.hpp"
#include "ops/kit/slabs.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

/// In all the copies of a GPU's totals together.
constexpr std::int64_t most_totals = 1 << 17;

/// Whether totals need no gradient, and are wide enough to take one term at a time.
bool grows_in_place(const Tensor& totals) {
  return totals.dtype().itemsize() == 8 && !totals.dtype().is_complex() && !is_tracked({&totals});
}

/// Atomic additions to one place take turns, so neighbours add to different copies of the totals.
Tensor in_own_copies(const Tensor& slots, std::int64_t copies, std::int64_t size) {
  static const Formula formula("bincount", [](Value slot, Value last_copy, Value stride) {
    return slot + (slot.builder().index() & last_copy) * stride;
  });
  return copies > 1 ? formula(slots, copies - 1, size) : slots;
}

Tensor add_widely(const Tensor& x, const IndexedSelection& places, const Tensor& values) {
  // The totals, with the gradient of the values that they replace.
  static const Formula regrouped("scatter", [](Value value, Value total) {
    return where(isinf(value), value, total - (stop_gradient(value) - value));
  });
  const DType compute = compute_type(x.dtype());
  const DType wide = promote(compute, widest_float(x.device()), places.function);
  Tensor terms = values.astype(wide, {.copy = false});
  if (wide == compute) {
    const Tensor sums = with_repeats_combined(x.shape(), places, terms, Combine::add);
    terms = is_tracked({&terms}) ? regrouped(terms, sums) : sums;
  }
  const Tensor totals = x.astype(wide, {.copy = false});
  if (wide != compute && !wide.is_complex() && !is_tracked({&totals, &terms}) &&
      Trace::current() == nullptr) {
    // The wide copy is this function's own, so it needs no second.
    add_to_selection(totals, places, terms);
    return totals.astype(x.dtype());
  }
  return scatter(totals, places, terms, Combine::add).astype(x.dtype(), {.copy = false});
}

}  // namespace

Tensor scatter_sums(const Tensor& x, const IndexedSelection& places, const Tensor& values) {
  if (real_type(compute_type(x.dtype())) != float32 || values.size() <= 1)
    return scatter(x, places, values, Combine::add);
  const Selection& selection = places.selection;
  if (x.ndim() == 0 || selection.sources[0] != 0 || x.shape(0) != selection.shape[0] ||
      values.shape() != selection.shape)
    return add_widely(x, places, values);
  // Each entry of x's first axis receives only that entry of the values.
  const std::int64_t count = x.shape(0);
  const std::int64_t bytes = (x.size() + values.size()) / count * sizeof(double);
  return by_slabs(x.device(), count, bytes, [&](std::int64_t first, std::int64_t length) {
    if (length == count) return add_widely(x, places, values);
    IndexedSelection some = places;
    some.selection.shape[0] = length;
    for (Tensor& index : some.indices) {
      if (index.ndim() == values.ndim() && index.shape(0) == count)
        index = narrow(index, 0, first, length);
    }
    return add_widely(narrow(x, 0, first, length), some, narrow(values, 0, first, length));
  });
}

Tensor tally_by_pieces(const Tensor& x, const std::function<Tensor(const Tensor&)>& slots_of,
                       std::int64_t size, const std::optional<Tensor>& weights,
                       const char* function) {
  // A GPU's pieces must repay their launches. Adding without `float64` takes more memory.
  const bool is_on_host = array_of(x).runtime().is_host();
  const std::int64_t most_pieces = is_on_host || widest_float(x.device()) != float64 ? 64 : 24;
  constexpr std::int64_t least_length = 1 << 15;
  const std::int64_t longest = std::max({ceil_div(x.size(), most_pieces), least_length, size});
  const std::int64_t room =
      is_on_host ? 0 : std::min(std::min(longest, x.size()) / 16, most_totals);
  const std::int64_t copies =
      std::bit_floor<std::uint64_t>(std::max<std::int64_t>(room / (size + 1), 1));
  const Tensor one = ones({}, {int64, x.device()});
  Tensor totals;
  for (std::int64_t start = 0; start == 0 || start < x.size(); start += longest) {
    const std::int64_t length = std::min(longest, x.size() - start);
    const auto own = weights ? std::optional(narrow(*weights, 0, start, length)) : std::nullopt;
    const Tensor slots = in_own_copies(slots_of(narrow(x, 0, start, length)), copies, size);
    if (totals.defined() && grows_in_place(totals)) {
      add_to_selection(totals, select_on_axis(totals, slots, 0, function),
                       own ? own->astype(totals.dtype()) : broadcast_to(one, {length}));
    } else {
      totals = add_defined(totals, tally(slots, copies * size, own, function));
    }
  }
  return copies > 1 ? totals.reshape({copies, size}).sum({.axis = 0}) : totals;
}

}  // namespace plait::detail
