// Some of a matrix's rows or columns.

#include "ops/kit/formula.hpp"
#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/scan.hpp"
#include "plait/sorting.hpp"
#include "platform/errors.hpp"
#include "sparse/matrix.hpp"

namespace plait::sparse {
namespace {

bool takes_all(const IndexItem& item) {
  const auto* range = std::get_if<Slice>(&item.value);
  return range != nullptr && !range->start && !range->stop && range->step == 1;
}

/// The rows that an item names, as CSR. The work is in proportion to their entries.
SparseMatrix chosen_rows(const SparseMatrix& a, const IndexItem& item) {
  const detail::Lines& lines =
      detail::SparseAccess::pattern(a)->lines(detail::SparseAccess::pattern_axis(a, 0));
  const Tensor named = lines.starts[slice(0, -1)][item];
  if (named.ndim() > 1)
    detail::fail<IndexError>("SparseMatrix", "an index must be an integer, a slice or a vector");
  const Tensor firsts = named.flatten().astype(int64);
  const Tensor starts =
      cumulative_sum(lines.starts[slice(1)][item].flatten() - firsts, {.include_initial = true});
  const auto count = starts[-1].item<std::int64_t>();
  const Tensor entries = arange(count, {.device = a.device()}) +
                         take(firsts - starts[slice(0, -1)], detail::line_of_each(starts, count));
  return csr(take(a.values(), lines.order.defined() ? take(lines.order, entries) : entries),
             take(lines.indices, entries), starts, {firsts.size(), a.shape(1)});
}

/// The rows of a CSC matrix that an ascending slice names, as CSC. Its entries keep their order.
SparseMatrix filtered_rows(const SparseMatrix& a, const IndexItem& range) {
  using detail::Value;
  static const detail::Formula renumbered("SparseMatrix", [](Value row, Value first, Value step,
                                                             Value count) {
    const Value place = floor_divide(row - first, step);
    return detail::Values{place, (place >= 0) & (place < count) & (place * step == row - first)};
  });
  const Tensor named = detail::allocate({a.shape(0)}, bool_, Device(), "SparseMatrix")[range];
  const SparseMatrix whole = detail::summed(a, "SparseMatrix");
  const Tensors rows =
      renumbered
          .bind(detail::coordinates_of(whole, 0), named.size() > 0 ? named.offset() : 0,
                named.size() > 1 ? named.strides()[0] : 1, named.size())
          .run_all();
  const Tensor kept = nonzero(rows[1])[0];
  const detail::Pattern pattern = detail::SparsePattern::of_coordinates(
      {a.shape(1), named.size()}, take(detail::coordinates_of(whole, 1), kept), take(rows[0], kept),
      detail::SparsePattern::Order::canonical);
  return detail::SparseAccess::like(whole, pattern, take(whole.values(), kept));
}

}  // namespace

SparseMatrix SparseMatrix::operator[](const Index& index) const {
  std::vector<IndexItem> items = index.items;
  const auto is_list = [](const IndexItem& item) {
    const auto* positions = std::get_if<Tensor>(&item.value);
    return positions != nullptr && positions->ndim() > 0;
  };
  if (items.size() > 2) detail::fail<IndexError>("SparseMatrix", "a matrix has only two axes");
  if (std::ranges::count_if(items, is_list) == 2)
    detail::fail<IndexError>(
        "SparseMatrix", "two lists would name elements; write a[rows][:, cols] for a submatrix");
  items.resize(2, slice());
  SparseMatrix result = with_values(values_);
  // A slice across the compressed lines would otherwise take two transpositions.
  const auto rows_of = [&](const SparseMatrix& a, const IndexItem& item, Format filtered) {
    const auto* range = std::get_if<Slice>(&item.value);
    const bool filters =
        format() == filtered && a.format() == Format::csc && range != nullptr && range->step > 0;
    return filters ? filtered_rows(a, item) : chosen_rows(a, item);
  };
  if (!takes_all(items[0])) result = rows_of(result, items[0], Format::csc);
  if (!takes_all(items[1])) result = rows_of(result.T(), items[1], Format::csr).T();
  if (format() == Format::coo) return result.to_coo();
  if (format() == result.format()) return result;
  return format() == Format::csr ? result.to_csr() : result.to_csc();
}

}  // namespace plait::sparse
