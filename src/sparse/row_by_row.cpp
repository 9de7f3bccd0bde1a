#include "sparse/row_by_row.hpp"

#include "dispatch/dispatch.hpp"
#include "dispatch/trace.hpp"
#include "ops/kit/rules.hpp"
#include "plait/index.hpp"
#include "plait/indexing.hpp"
#include "plait/scan.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

using sparse::SparseMatrix;

bool suits_kernel(const SparseMatrix& x) {
  const std::int64_t longer = std::max(x.shape(0), x.shape(1));
  return SparsePattern::index_type({x.shape(0), x.shape(1)}, x.nnz()) == int32 &&
         longer <= 64 * x.nnz() && !is_tracked({&x.values()});
}

/// A matrix's lines along an axis, with their values in order.
struct Compressed {
  Compressed(const SparseMatrix& x, int axis, DType dtype, const char* function) {
    const SparseMatrix canonical = summed(x, function);
    lines = SparseAccess::pattern(canonical)->lines(SparseAccess::pattern_axis(x, axis));
    values = lines.order.defined() ? take(canonical.values(), lines.order) : canonical.values();
    values = values.astype(dtype, {.copy = false}).contiguous();
  }

  Lines lines;
  Tensor values;
};

}  // namespace

std::optional<SparseMatrix> row_by_row(SparsePair::Operation operation, const SparseMatrix& a,
                                       const SparseMatrix& b, const char* function) {
  const DType dtype = promote(a.dtype(), b.dtype(), function);
  const int axis = SparseAccess::pattern_axis(a, 0);
  const Shape shape{a.shape(0), b.shape(1)};
  SparsePair pair(function, operation, shape[1 - axis]);
  if ((dtype != float32 && dtype != float64) || Trace::current() != nullptr ||
      !Backend::of(a.device()).supports(pair, {}) || !suits_kernel(a) || !suits_kernel(b)) {
    return std::nullopt;
  }
  Compressed left(a, axis, dtype, function);
  Compressed right(b, axis, dtype, function);
  // By columns, a product is that of bᵀ · aᵀ.
  if (axis == 1 && operation == SparsePair::Operation::matmul) std::swap(left, right);

  Inputs inputs{&left.lines.starts, &left.lines.indices, &right.lines.starts, &right.lines.indices};
  const Tensor starts = cumulative_sum(dispatch(pair, no_rules, inputs), {.include_initial = true});
  pair.entries = starts[-1].item<std::int64_t>();
  for (const Tensor* input : Inputs{&left.values, &right.values, &starts}) inputs.push_back(input);
  std::array<Tensor, 2> found;
  dispatch(pair, no_rules, inputs, found);
  const Pattern pattern = SparsePattern::of_lines({shape[axis], shape[1 - axis]}, starts, found[0],
                                                  SparsePattern::Order::canonical);
  return SparseAccess::like(a, pattern, found[1]);
}

}  // namespace plait::detail
