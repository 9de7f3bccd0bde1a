#include "ops/indexing/totals.hpp"

#include <bit>

#include "ops/indexing/repeats.hpp"
#include "ops/kit/formula.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

/// Atomic additions to one place take turns, so neighbours add to different copies of the totals.
Tensor tally_in_copies(const Tensor& slots, std::int64_t size, const std::optional<Tensor>& weights,
                       const char* function) {
  static const Formula in_own_copy("bincount", [](Value slot, Value last_copy, Value stride) {
    return slot + (slot.builder().index() & last_copy) * stride;
  });
  const std::int64_t most_totals = std::min<std::int64_t>(slots.size() / 16, 1 << 17);
  const std::int64_t copies = std::bit_floor<std::uint64_t>(most_totals / (size + 1));
  if (copies < 2) return tally(slots, size, weights, function);
  return tally(in_own_copy(slots, copies - 1, size), copies * size, weights, function)
      .reshape({copies, size})
      .sum({.axis = 0});
}

}  // namespace

Tensor scatter_sums(const Tensor& x, const IndexedSelection& places, const Tensor& values) {
  // The totals, with the gradient of the values that they replace.
  static const Formula regrouped("scatter", [](Value value, Value total) {
    return where(isinf(value), value, total - (stop_gradient(value) - value));
  });
  const DType compute = compute_type(x.dtype());
  if (real_type(compute) != float32 || values.size() <= 1) {
    return scatter(x, places, values, Combine::add);
  }
  const DType wide = promote(compute, widest_float(x.device()), places.function);
  Tensor terms = values.astype(wide, {.copy = false});
  if (wide == compute) {
    const Tensor totals = with_repeats_combined(x.shape(), places, terms, Combine::add);
    terms = is_tracked({&terms}) ? regrouped(terms, totals) : totals;
  }
  return scatter(x.astype(wide, {.copy = false}), places, terms, Combine::add)
      .astype(x.dtype(), {.copy = false});
}

Tensor tally_by_pieces(const Tensor& x, const std::function<Tensor(const Tensor&)>& slots_of,
                       std::int64_t size, const std::optional<Tensor>& weights,
                       const char* function) {
  constexpr std::int64_t most_pieces = 64;
  constexpr std::int64_t least_length = 1 << 15;
  const std::int64_t longest = std::max({ceil_div(x.size(), most_pieces), least_length, size});
  const bool is_on_host = array_of(x).runtime().is_host();
  Tensor totals;
  for (std::int64_t start = 0; start == 0 || start < x.size(); start += longest) {
    const std::int64_t length = std::min(longest, x.size() - start);
    const auto own = weights ? std::optional(narrow(*weights, 0, start, length)) : std::nullopt;
    const Tensor slots = slots_of(narrow(x, 0, start, length));
    const Tensor more = is_on_host ? tally(slots, size, own, function)
                                   : tally_in_copies(slots, size, own, function);
    totals = totals.defined() ? totals + more : more;
  }
  return totals;
}

}  // namespace plait::detail
