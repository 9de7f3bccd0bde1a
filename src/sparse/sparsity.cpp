#include "sparse/sparsity.hpp"

#include <limits>

#include "dispatch/trace.hpp"
#include "dispatch/untraced.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "ops/products/sparse_tiles.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/scan.hpp"
#include "plait/sorting.hpp"

namespace plait::detail {
namespace {

constexpr const char* area = "sparse";

Tensor earlier(const Tensor& x) { return x[slice(0, -1)]; }
Tensor later(const Tensor& x) { return x[slice(1)]; }
bool ascends(const Tensor& x) { return (earlier(x) <= later(x)).all().item<bool>(); }

Tensor as_stored(const Tensor& indices, DType dtype) {
  return indices.astype(dtype, {.copy = false}).contiguous();
}

/// For each entry after the first, whether it follows the one before it in row-major order.
Tensor advances(const Tensor& major, const Tensor& minor) {
  static const Formula formula(area, [](Value i, Value j, Value next_i, Value next_j) {
    return (i < next_i) | ((i == next_i) & (j < next_j));
  });
  return formula(earlier(major), earlier(minor), later(major), later(minor));
}

/// The stable order of entries by their first coordinate, and then by their second.
Tensor row_major_order(const Tensor& major, const Tensor& minor, SparsePattern::Sizes sizes) {
  if (ascends(minor)) return argsort(major);
  if (sizes[0] <= std::numeric_limits<std::int64_t>::max() / sizes[1]) {
    static const Formula place(
        area, [](Value i, Value j, Value width) { return convert(i, int64) * width + j; });
    return argsort(place(major, minor, sizes[1]));
  }
  const Tensor by_minor = argsort(minor);
  return take(by_minor, argsort(take(major, by_minor)));
}

}  // namespace

DType SparsePattern::index_type(Sizes sizes, std::int64_t count) {
  return std::max({sizes[0], sizes[1], count}) < std::numeric_limits<std::int32_t>::max() ? int32
                                                                                          : int64;
}

SparsePattern::SparsePattern(Sizes sizes, const Tensor& second)
    : sizes_(sizes),
      is_traced_(Trace::current() != nullptr),
      second_(as_stored(second, index_type(sizes, second.size()))) {}

Pattern SparsePattern::of_coordinates(Sizes sizes, const Tensor& first, const Tensor& second,
                                      Order order) {
  const auto pattern = std::make_shared<SparsePattern>(sizes, second);
  pattern->first_ = as_stored(first, pattern->second_.dtype());
  if (order == Order::canonical) pattern->is_canonical_ = true;
  return pattern;
}

Pattern SparsePattern::of_lines(Sizes sizes, const Tensor& starts, const Tensor& second,
                                Order order) {
  const auto pattern = std::make_shared<SparsePattern>(sizes, second);
  pattern->starts_ = as_stored(starts, pattern->second_.dtype());
  if (order == Order::canonical) pattern->is_canonical_ = true;
  return pattern;
}

template <class T, class Make>
const T& SparsePattern::cached(std::optional<T>& slot, const Make& make) const {
  const std::scoped_lock lock(mutex_);
  if (slot) return *slot;
  T made{};
  derive_from({this}, [&] { made = make(); });
  // Any stream may use it next.
  Runtime& runtime = array_of(second_).runtime();
  if (!is_traced_) runtime.wait_for_stream(runtime.current_stream());
  return slot.emplace(std::move(made));
}

const Tensor& SparsePattern::coordinates(int axis) const {
  if (axis == 1) return second_;
  return cached(first_, [&] { return as_stored(line_of_each(starts_, count()), second_.dtype()); });
}

const Lines& SparsePattern::lines(int axis) const {
  return cached(lines_[axis], [&] { return find_lines(axis); });
}

Lines SparsePattern::find_lines(int axis) const {
  if (axis == 0 && starts_.defined()) return {starts_, second_, tile_rows_of(starts_, count()), {}};
  const Tensor& own = coordinates(axis);
  const Tensor& other = coordinates(1 - axis);
  const Tensor lengths = tally(own, sizes_[axis], {}, area);
  const Tensor starts = as_stored(cumulative_sum(lengths, {.include_initial = true}), own.dtype());
  const Tensor tile_rows = tile_rows_of(starts, count());
  const bool is_in_order = is_traced_ ? axis == 0 && is_canonical_.value_or(false) : ascends(own);
  if (is_in_order) return {starts, other, tile_rows, {}};
  const Tensor order = argsort(own);
  return {starts, take(other, order), tile_rows, as_stored(order, own.dtype())};
}

bool SparsePattern::is_canonical() const {
  return cached(is_canonical_,
                [&] { return advances(coordinates(0), second_).all().item<bool>(); });
}

Places SparsePattern::places(int axis) const {
  // This one is not kept, since the pattern would own itself.
  if (axis == 0 && is_canonical()) return {shared_from_this(), {}};
  return cached(places_[axis], [&] { return find_places(axis); });
}

Places SparsePattern::find_places(int axis) const {
  const Sizes sizes{sizes_[axis], sizes_[1 - axis]};
  if (axis == 1 && is_canonical()) {
    const Lines& columns = lines(1);
    return {of_lines(sizes, columns.starts, columns.indices, Order::canonical), {}, columns.order};
  }
  const Tensor& major = coordinates(axis);
  const Tensor& minor = coordinates(1 - axis);
  if (advances(major, minor).all().item<bool>())
    return {of_coordinates(sizes, major, minor, Order::canonical), {}};

  const Tensor order = row_major_order(major, minor, sizes);
  const Tensor sorted_major = take(major, order);
  const Tensor sorted_minor = take(minor, order);
  const Tensor opens =
      concat({ones({1}, {bool_, major.device()}), advances(sorted_major, sorted_minor)});
  const Tensor firsts = nonzero(opens)[0];
  const Tensor slots = empty_like(major);
  slots.set(order, cumulative_sum(opens, {.dtype = major.dtype()}) - 1);
  return {of_coordinates(sizes, take(sorted_major, firsts), take(sorted_minor, firsts),
                         Order::canonical),
          slots};
}

Pattern SparsePattern::subset(const Tensor& positions) const {
  return of_coordinates(sizes_, take(coordinates(0), positions), take(second_, positions),
                        Order::canonical);
}

void derive_from(std::initializer_list<const SparsePattern*> patterns,
                 const std::function<void()>& work) {
  std::ranges::any_of(patterns, &SparsePattern::is_traced) ? work() : run_untraced(work);
}

Tensor line_of_each(const Tensor& starts, std::int64_t count) {
  const Tensor endings = tally(later(starts), count + 1, {}, area);
  return cumulative_sum(earlier(endings));
}

Tensor add_into_slots(const Tensor& values, const Tensor& slots, std::int64_t size,
                      const char* function) {
  const Tensor totals = broadcast_zeros({size}, values.dtype(), values.device());
  return scatter(totals, select_on_axis(totals, slots, 0, function), values, Combine::add);
}

}  // namespace plait::detail
