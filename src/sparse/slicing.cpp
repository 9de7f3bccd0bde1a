// Some of a matrix's rows or columns.

#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/scan.hpp"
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
  if (!takes_all(items[0])) result = chosen_rows(result, items[0]);
  if (!takes_all(items[1])) result = chosen_rows(result.T(), items[1]).T();
  if (format() == Format::coo) return result.to_coo();
  if (format() == result.format()) return result;
  return format() == Format::csr ? result.to_csr() : result.to_csc();
}

}  // namespace plait::sparse
