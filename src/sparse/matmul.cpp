// Products with sparse matrices, and the two primitives that are each other's derivatives.

#include "dispatch/dispatch.hpp"
#include "ops/kit/rules.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/scan.hpp"
#include "primitives/sparse_matmul.hpp"
#include "sparse/row_by_row.hpp"

namespace plait::detail {
namespace {

/// A pattern as a matrix whose rows are one of its axes. It is the step that the tape holds for
/// both products.
struct Oriented final : RecordedStep<Oriented> {
  Oriented(const char* function, Pattern places, int row_axis)
      : RecordedStep(function), pattern(std::move(places)), axis(row_axis) {}
  Oriented(const char* function, const sparse::SparseMatrix& a)
      : Oriented(function, SparseAccess::pattern(a), SparseAccess::pattern_axis(a, 0)) {}

  Oriented transposed() const { return {function(), pattern, 1 - axis}; }
  /// The matrix with these values, times x.
  Tensor multiply(const Tensor& values, const Tensor& x) const;
  /// The elements of a · bᵀ at the entries.
  Tensor sample(const Tensor& a, const Tensor& b) const;

  Pattern pattern;
  int axis;
};

template <Tensor (Oriented::*product)(const Tensor&, const Tensor&) const>
struct BilinearRules : Rules {
  void save(Node& node) const override { save_factors(node); }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return {product_tangent(node, tangents, [&](const Tensor& x, const Tensor& y) {
      return (node.primitive<Oriented>().*product)(x, y);
    })};
  }

  static Tensor conjugate_input(const Node& node, std::size_t i) {
    const Tensor x = node.input(i);
    return x.dtype().is_complex() ? conj(x) : x;
  }
};

const struct MultiplyRules final : BilinearRules<&Oriented::multiply> {
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const auto& matrix = node.primitive<Oriented>();
    Tensors result(2);
    if (wanted[0]) result[0] = matrix.sample(cotangents[0], conjugate_input(node, 1));
    if (wanted[1])
      result[1] = matrix.transposed().multiply(conjugate_input(node, 0), cotangents[0]);
    return result;
  }
} multiply_rules;

const struct SampleRules final : BilinearRules<&Oriented::sample> {
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const auto& matrix = node.primitive<Oriented>();
    Tensors result(2);
    if (wanted[0]) result[0] = matrix.multiply(cotangents[0], conjugate_input(node, 1));
    if (wanted[1])
      result[1] = matrix.transposed().multiply(cotangents[0], conjugate_input(node, 0));
    return result;
  }
} sample_rules;

/// Runs a product whose first two inputs are its factors, and whose others belong to the pattern.
Tensor run_product(const Primitive& product, const Oriented& matrix, const Rules& rules,
                   const Inputs& inputs) {
  // Users cannot reach these to do it themselves.
  for (std::size_t i = 2; i < inputs.size(); ++i) {
    const Array& indices = array_of(*inputs[i]);
    indices.storage->record_stream(indices.runtime().current_stream());
  }
  Tensor result;
  {
    const auto scope = no_grad();
    result = dispatch(product, no_rules, inputs);
  }
  const Inputs factors{inputs[0], inputs[1]};
  if (is_tracked(factors)) record(matrix, rules, factors, {&result, 1});
  return result;
}

Tensor Oriented::multiply(const Tensor& values, const Tensor& x) const {
  const Lines& lines = pattern->lines(axis);
  Inputs inputs{&values, &x, &lines.starts, &lines.indices, &lines.tile_rows};
  if (lines.order.defined()) inputs.push_back(&lines.order);
  return run_product(SparseMatmul(function()), *this, multiply_rules, inputs);
}

Tensor Oriented::sample(const Tensor& a, const Tensor& b) const {
  return run_product(SampledMatmul(function()), *this, sample_rules,
                     {&a, &b, &pattern->coordinates(axis), &pattern->coordinates(1 - axis)});
}

/// `product(a, b)` in a dtype that the kernels have, rounded to the one that they promote to.
template <class Product>
Tensor in_kernel_type(const Tensor& a, const Tensor& b, const char* function,
                      const Product& product) {
  const DType dtype = promote(a.dtype(), b.dtype(), function);
  const DType wide = dtype.is_inexact() ? compute_type(dtype) : uint64;
  return product(a.astype(wide, {.copy = false}), b.astype(wide, {.copy = false}))
      .astype(dtype, {.copy = false});
}

/// Each term of the product of two sparse matrices: its two entries, and its place in the result.
struct Terms {
  Terms(const Oriented& a, const Oriented& b) {
    const Lines& lines = b.pattern->lines(b.axis);
    const Tensor& inner = a.pattern->coordinates(1 - a.axis);
    const Tensor firsts = take(lines.starts, inner);
    const Tensor starts =
        cumulative_sum(take(lines.starts[slice(1)], inner) - firsts, {.include_initial = true});
    const auto count = starts[-1].item<std::int64_t>();
    of_a = line_of_each(starts, count);
    const Tensor in_lines =
        take(firsts - starts[slice(0, -1)], of_a) + arange(count, {.device = inner.device()});
    of_b = lines.order.defined() ? take(lines.order, in_lines) : in_lines;
    places =
        SparsePattern::of_coordinates({a.pattern->sizes()[a.axis], b.pattern->sizes()[1 - b.axis]},
                                      take(a.pattern->coordinates(a.axis), of_a),
                                      take(lines.indices, in_lines), SparsePattern::Order::any)
            ->places(0);
  }

  Tensor of_a;
  Tensor of_b;
  Places places;
};

void require_inner_sizes(const Shape& a, const Shape& b, const char* function) {
  if (a.empty() || b.empty())
    fail<ValueError>(function, "both need at least one axis: a is ", a, " and b is ", b);
  if (a.back() != b[b.size() == 1 ? 0 : b.size() - 2])
    fail<ValueError>(function, "inner sizes differ: a is ", a, " and b is ", b);
}

}  // namespace
}  // namespace plait::detail

namespace plait::sparse {

using namespace detail;

Tensor matmul(const SparseMatrix& a, const Tensor& b) {
  require_inner_sizes(a.shape(), b.shape(), "matmul");
  if (b.ndim() > 2) {
    // The matrices of a stack lie side by side.
    const Tensor columns = moveaxis(b, -2, 0);
    const Shape shape = joined({a.shape(0)}, sublist(columns.shape(), 1));
    return moveaxis(matmul(a, columns.flatten(1)).reshape(shape), 0, -2);
  }
  return in_kernel_type(a.values(), b, "matmul", [&](const Tensor& values, const Tensor& x) {
    return Oriented("matmul", a).multiply(values, x);
  });
}

Tensor matmul(const Tensor& a, const SparseMatrix& b) {
  require_inner_sizes(a.shape(), b.shape(), "matmul");
  return a.ndim() == 1 ? matmul(b.T(), a) : matmul(b.T(), a.mT()).mT();
}

SparseMatrix matmul(const SparseMatrix& a, const SparseMatrix& b) {
  constexpr const char* function = "matmul";
  require_inner_sizes(a.shape(), b.shape(), function);
  require_one_device(a.values(), b.values(), function);
  if (const auto found = row_by_row(SparsePair::Operation::matmul, a, b, function)) return *found;
  // If a's pattern goes by columns, so does the result's: it is that of bᵀ · aᵀ.
  const bool by_rows = SparseAccess::pattern_axis(a, 0) == 0;
  // Duplicates would multiply the number of terms, and with it the memory and the rounding.
  const SparseMatrix left = summed(by_rows ? a : b.T(), function);
  const SparseMatrix right = summed(by_rows ? b : a.T(), function);
  std::optional<Terms> found;
  derive_from({SparseAccess::pattern(a).get(), SparseAccess::pattern(b).get()},
              [&] { found.emplace(Oriented(function, left), Oriented(function, right)); });
  const Terms& terms = found.value();
  const Tensor values = in_kernel_type(
      left.values(), right.values(), function, [&](const Tensor& x, const Tensor& y) {
        return totals_at(terms.places, take(x, terms.of_a) * take(y, terms.of_b), function);
      });
  return SparseAccess::like(a, terms.places.pattern, values);
}

SparseMatrix sampled_matmul(const Tensor& a, const Tensor& b, const SparseMatrix& pattern) {
  constexpr const char* function = "sampled_matmul";
  if (a.ndim() != 2 || b.ndim() != 2 || Shape{a.shape(0), b.shape(1)} != pattern.shape()) {
    fail<ValueError>(function, "a is ", a.shape(), " and b is ", b.shape(),
                     ", but they must be matrices whose product is ", pattern.shape());
  }
  require_inner_sizes(a.shape(), b.shape(), function);
  return pattern.with_values(in_kernel_type(
      a, b.T(), function,
      [&](const Tensor& x, const Tensor& y) { return Oriented(function, pattern).sample(x, y); }));
}

}  // namespace plait::sparse
