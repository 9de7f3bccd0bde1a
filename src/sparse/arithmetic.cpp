// Element-wise arithmetic with sparse matrices.

#include "dispatch/tensor.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/sorting.hpp"
#include "sparse/row_by_row.hpp"

namespace plait::sparse {

using namespace detail;

namespace {

using Operation = Tensor (*)(const Operand&, const Operand&);

void check_operands(const SparseMatrix& a, const SparseMatrix& b, const char* function) {
  if (a.shape() != b.shape())
    fail<ValueError>(function, "the sparse matrices are ", a.shape(), " and ", b.shape());
  require_one_device(a.values(), b.values(), function);
}

const Tensor& checked(const Tensor& dense, const SparseMatrix& a, const char* function) {
  if (!broadcasts_to(dense.shape(), a.shape())) {
    fail<ValueError>(function, "the tensor is ", dense.shape(),
                     " but must broadcast to the sparse matrix's ", a.shape());
  }
  require_one_device(a.values(), dense, function);
  return dense;
}

/// The places that either of two matrices stores, along the axes of the first's pattern.
class Union {
 public:
  Union(const SparseMatrix& a, const SparseMatrix& b, const char* function) : function_(function) {
    const SparsePattern& own = *SparseAccess::pattern(a);
    derive_from({&own, SparseAccess::pattern(b).get()}, [&] {
      const auto joined = [&](int axis) {
        return concat(
            {own.coordinates(axis), coordinates_of(b, SparseAccess::pattern_axis(a, axis))});
      };
      const Places places = SparsePattern::of_coordinates(own.sizes(), joined(0), joined(1),
                                                          SparsePattern::Order::any)
                                ->places(0);
      const Tensor slots =
          places.slots.defined() ? places.slots : arange(a.nnz() + b.nnz(), {.device = a.device()});
      pattern = places.pattern;
      of_a = slots[slice(0, a.nnz())];
      of_b = slots[slice(a.nnz())];
    });
  }

  /// A value for each place, given the places of these.
  Tensor spread(const Tensor& values, const Tensor& slots) const {
    return add_into_slots(values, slots, pattern->count(), function_);
  }

  Pattern pattern;
  /// The place of each entry.
  Tensor of_a;
  Tensor of_b;

 private:
  const char* function_;
};

SparseMatrix on_union(const SparseMatrix& a, const SparseMatrix& b, SparsePair::Operation which,
                      const char* function) {
  check_operands(a, b, function);
  const Operation operation = which == SparsePair::Operation::add ? add : subtract;
  if (a.shares_pattern_with(b)) return a.with_values(operation(a.values(), b.values()));
  if (const auto found = row_by_row(which, a, b, function)) return *found;
  const Union both(a, b, function);
  return SparseAccess::like(
      a, both.pattern,
      operation(both.spread(a.values(), both.of_a), both.spread(b.values(), both.of_b)));
}

/// The elements of a tensor, broadcast, at a's entries. It is read before it is broadcast, or its
/// gradient would have the size of the whole matrix.
Tensor at_entries(const Tensor& dense, const SparseMatrix& a, const char* function) {
  const Shape& shape = checked(dense, a, function).shape();
  const bool has_rows = shape.size() == 2 && shape[0] != 1;
  const bool has_columns = !shape.empty() && shape.back() != 1;
  if (has_rows && has_columns) return dense[{coordinates_of(a, 0), coordinates_of(a, 1)}];
  if (has_rows || has_columns) return take(dense.flatten(), coordinates_of(a, has_rows ? 0 : 1));
  return dense.reshape({});
}

SparseMatrix with_dense(const SparseMatrix& a, const Operand& b, Operation operation,
                        const char* function) {
  // Duplicates of `bool` add up to `true`, which is not linear.
  const SparseMatrix own = a.dtype() == bool_ ? summed(a, function) : a;
  return own.with_values(b.tensor() == nullptr
                             ? operation(own.values(), b)
                             : operation(own.values(), at_entries(*b.tensor(), own, function)));
}

}  // namespace

SparseMatrix operator-(const SparseMatrix& a) { return a.with_values(negative(a.values())); }

SparseMatrix operator+(const SparseMatrix& a, const SparseMatrix& b) {
  return on_union(a, b, SparsePair::Operation::add, "add");
}

SparseMatrix operator-(const SparseMatrix& a, const SparseMatrix& b) {
  return on_union(a, b, SparsePair::Operation::subtract, "subtract");
}

SparseMatrix operator*(const SparseMatrix& a, const SparseMatrix& b) {
  constexpr const char* function = "multiply";
  check_operands(a, b, function);
  const SparseMatrix own = summed(a, function);
  if (a.shares_pattern_with(b)) return own.with_values(own.values() * summed(b, function).values());
  if (const auto found = row_by_row(SparsePair::Operation::multiply, a, b, function)) return *found;
  const Union both(own, b, function);
  Tensor shared;
  Pattern pattern;
  derive_from({both.pattern.get()}, [&] {
    const Tensor is_in_b = both.spread(ones({b.nnz()}, {bool_, b.device()}), both.of_b);
    shared = nonzero(take(is_in_b, both.of_a))[0];
    pattern = SparseAccess::pattern(own)->subset(shared);
  });
  const Tensor factors = take(both.spread(b.values(), both.of_b), take(both.of_a, shared));
  return SparseAccess::like(own, pattern, take(own.values(), shared) * factors);
}

SparseMatrix operator/(const SparseMatrix& a, const SparseMatrix& b) {
  constexpr const char* function = "divide";
  check_operands(a, b, function);
  const SparseMatrix own = summed(a, function);
  if (a.shares_pattern_with(b)) return own.with_values(own.values() / summed(b, function).values());
  const Union both(own, b, function);
  return own.with_values(own.values() / take(both.spread(b.values(), both.of_b), both.of_a));
}

SparseMatrix operator*(const SparseMatrix& a, const Operand& b) {
  return with_dense(a, b, multiply, "multiply");
}

SparseMatrix operator*(const Operand& a, const SparseMatrix& b) { return b * a; }

SparseMatrix operator/(const SparseMatrix& a, const Operand& b) {
  return with_dense(a, b, divide, "divide");
}

Tensor operator+(const SparseMatrix& a, const Tensor& b) {
  return add(a.to_dense(), checked(b, a, "add"));
}

Tensor operator+(const Tensor& a, const SparseMatrix& b) { return b + a; }

Tensor operator-(const SparseMatrix& a, const Tensor& b) {
  return subtract(a.to_dense(), checked(b, a, "subtract"));
}

Tensor operator-(const Tensor& a, const SparseMatrix& b) {
  return subtract(checked(a, b, "subtract"), b.to_dense());
}

}  // namespace plait::sparse
