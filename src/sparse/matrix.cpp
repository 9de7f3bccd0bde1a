// A sparse matrix's parts, and its conversions.

#include "sparse/matrix.hpp"

#include "dispatch/trace.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/indexing/totals.hpp"
#include "ops/kit/formula.hpp"
#include "plait/indexing.hpp"
#include "plait/operators.hpp"
#include "plait/sorting.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {

using sparse::SparseMatrix;

SparseMatrix SparseAccess::make(Pattern pattern, Tensor values, bool is_compressed) {
  SparseMatrix result;
  result.pattern_ = std::move(pattern);
  result.values_ = std::move(values);
  result.is_compressed_ = is_compressed;
  return result;
}

SparseMatrix SparseAccess::like(const SparseMatrix& model, Pattern pattern, Tensor values) {
  SparseMatrix result = make(std::move(pattern), std::move(values), model.is_compressed_);
  result.is_transposed_ = model.is_transposed_;
  return result;
}

const Pattern& SparseAccess::pattern(const SparseMatrix& a) {
  if (!a.pattern_) fail<ValueError>("SparseMatrix", "this handle refers to no matrix");
  if (a.pattern_->is_traced() && Trace::current() == nullptr) {
    fail<ValueError>("SparseMatrix", "a pattern that was made while tracing has no value outside ",
                     "it; return the values and the indices instead");
  }
  return a.pattern_;
}

Tensor totals_at(const Places& places, const Tensor& values, const char* function) {
  if (places.order.defined()) return take(values, places.order);
  if (!places.slots.defined()) return values;
  const Tensor totals = broadcast_zeros({places.pattern->count()}, values.dtype(), values.device());
  return scatter_sums(totals, select_on_axis(totals, places.slots, 0, function), values);
}

SparseMatrix summed(const SparseMatrix& a, const char* function) {
  const Places places = SparseAccess::pattern(a)->places(0);
  return SparseAccess::like(a, places.pattern, totals_at(places, a.values(), function));
}

Tensor exceeds(const Tensor& x, double threshold, const char* function) {
  static const Formula formula("prune", [](Value element, Value limit, Value wide) {
    return ~(abs(element.dtype().is_inexact() ? element : convert(element, wide.dtype())) <= limit);
  });
  if (!(threshold >= 0))
    fail<ValueError>(function, "the threshold is ", threshold, " but must be at least 0");
  return formula(x.detach(), threshold, widest_float(x.device()));
}

}  // namespace plait::detail

namespace plait::sparse {

using detail::coordinates_of;
using detail::fail;
using detail::Pattern;
using detail::SparseAccess;
using detail::SparsePattern;

namespace {

const detail::Lines& own_lines(const SparseMatrix& a, const char* function) {
  if (a.format() == Format::coo)
    fail<ValueError>(function, "a COO matrix has rows and cols instead; or convert it with to_csr");
  return SparseAccess::pattern(a)->lines(0);
}

}  // namespace

Format SparseMatrix::format() const {
  SparseAccess::pattern(*this);
  if (!is_compressed_) return Format::coo;
  return is_transposed_ ? Format::csc : Format::csr;
}

Shape SparseMatrix::shape() const { return {shape(0), shape(1)}; }

std::int64_t SparseMatrix::shape(int axis) const {
  const int own = SparseAccess::pattern_axis(*this, detail::normalize_axis(axis, 2, "shape"));
  return SparseAccess::pattern(*this)->sizes()[own];
}

Tensor SparseMatrix::rows() const { return coordinates_of(*this, 0).astype(int64); }
Tensor SparseMatrix::cols() const { return coordinates_of(*this, 1).astype(int64); }
Tensor SparseMatrix::indices() const { return own_lines(*this, "indices").indices.astype(int64); }
Tensor SparseMatrix::indptr() const { return own_lines(*this, "indptr").starts.astype(int64); }

SparseMatrix SparseMatrix::with_values(const Tensor& values) const {
  constexpr const char* function = "with_values";
  if (values.shape() != values_.shape()) {
    fail<ValueError>(function, "the values are ", values.shape(), " but must be ", values_.shape(),
                     ", one for each entry");
  }
  detail::require_one_device(values_, values, function);
  return SparseAccess::like(*this, pattern_, values);
}

bool SparseMatrix::shares_pattern_with(const SparseMatrix& other) const {
  return SparseAccess::pattern(*this) == SparseAccess::pattern(other) &&
         is_transposed_ == other.is_transposed_;
}

Tensor SparseMatrix::to_dense() const {
  constexpr const char* function = "to_dense";
  detail::check_shape(shape(), function);
  const detail::IndexedSelection places{
      {values_.shape(), Dims(2, detail::Selection::indexed)}, {rows(), cols()}, function};
  return scatter(detail::broadcast_zeros(shape(), dtype(), device()), places, values_,
                 detail::Combine::add);
}

SparseMatrix SparseMatrix::to_coo() const {
  SparseMatrix result = with_values(values_);
  result.is_compressed_ = false;
  return result;
}

SparseMatrix SparseMatrix::to_csr() const {
  const detail::Places places =
      SparseAccess::pattern(*this)->places(SparseAccess::pattern_axis(*this, 0));
  return SparseAccess::make(places.pattern, totals_at(places, values_, "to_csr"), true);
}

SparseMatrix SparseMatrix::to_csc() const { return T().to_csr().T(); }

SparseMatrix SparseMatrix::to_device(Device device) const {
  if (device == this->device()) return *this;
  const Tensor values = values_.to_device(device);
  const SparsePattern& own = *SparseAccess::pattern(*this);
  Pattern moved;
  detail::derive_from({&own}, [&] {
    const Tensor second = own.coordinates(1).to_device(device);
    moved =
        is_compressed_
            ? SparsePattern::of_lines(own.sizes(), own.lines(0).starts.to_device(device), second)
            : SparsePattern::of_coordinates(own.sizes(), own.coordinates(0).to_device(device),
                                            second, SparsePattern::Order::any);
  });
  return SparseAccess::like(*this, moved, values);
}

SparseMatrix SparseMatrix::astype(DType dtype) const { return with_values(values_.astype(dtype)); }

SparseMatrix SparseMatrix::T() const {
  SparseMatrix result = with_values(values_);
  result.is_transposed_ = !is_transposed_;
  return result;
}

SparseMatrix SparseMatrix::conj() const {
  return with_values(dtype().is_complex() ? plait::conj(values_) : values_);
}

SparseMatrix SparseMatrix::prune(double threshold) const {
  const SparseMatrix whole = detail::summed(*this, "prune");
  const Tensor kept = nonzero(detail::exceeds(whole.values_, threshold, "prune"))[0];
  return SparseAccess::like(whole, whole.pattern_->subset(kept), take(whole.values_, kept));
}

}  // namespace plait::sparse
