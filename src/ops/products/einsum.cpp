#include "plait/einsum.hpp"

#include "ops/kit/formula.hpp"
#include "ops/products/einsum_order.hpp"
#include "ops/products/matmul.hpp"
#include "ops/shape/views.hpp"

namespace plait {

using detail::Formula;
using detail::joined;
using detail::LabelSet;
using detail::Layout;
using detail::Value;

namespace {

LabelSet set_of(const Dims& labels) {
  LabelSet set;
  for (const std::int64_t label : labels) set.set(label);
  return set;
}

/// Those of `labels` that are in `set`, in their order.
Dims among(const Dims& labels, const LabelSet& set) {
  Dims found;
  std::ranges::copy_if(labels, std::back_inserter(found),
                       [&](std::int64_t label) { return set[label]; });
  return found;
}

/// A tensor with a label for each axis.
struct Factor {
  /// A view with one axis for each of `order`: of size 1 for a label that is missing, and the
  /// diagonal for one that is repeated. The axes that it leaves out must have size 1.
  Tensor arranged(const Dims& order) const {
    return detail::make_view(tensor, [&](const Layout& layout) {
      Layout result{Shape(order.size(), 1), Strides(order.size(), 0), layout.offset};
      for (int axis = 0; axis < layout.rank(); ++axis) {
        if (layout.shape[axis] == 1) continue;
        const auto place = std::ranges::find(order, labels[axis]) - order.begin();
        result.shape[place] = layout.shape[axis];
        result.strides[place] += layout.strides[axis];
      }
      return result;
    });
  }

  Tensor tensor;
  Dims labels;
};

/// An operand without repeated labels, and without axes of size 1, which thereby broadcast.
Factor simplified(const Factor& operand) {
  Dims labels;
  for (int axis = 0; axis < operand.tensor.ndim(); ++axis) {
    const std::int64_t label = operand.labels[axis];
    const bool is_new = std::ranges::count(labels, label) == 0;
    if (is_new && operand.tensor.shape(axis) != 1) labels.push_back(label);
  }
  return {operand.arranged(labels), labels};
}

/// Sums over the labels that are not `kept`. Narrow floats are left unrounded.
Factor summed(const Factor& x, const LabelSet& kept) {
  Dims axes;
  for (std::int64_t axis = 0; axis < std::ssize(x.labels); ++axis) {
    if (!kept[x.labels[axis]]) axes.push_back(axis);
  }
  if (axes.empty()) return x;
  const DType dtype = x.tensor.dtype();
  return {x.tensor.sum({axes, detail::is_narrow_float(dtype) ? float32 : dtype}),
          among(x.labels, kept)};
}

/// The product of two factors, summed over the labels that are not `kept`.
Factor contracted(const Factor& a, const Factor& b, const LabelSet& kept,
                  const detail::LabelSizes& sizes, detail::Rounding rounding) {
  static const Formula term("einsum", [](Value x, Value y) { return widen(x * y); });
  const LabelSet shared = set_of(a.labels) & set_of(b.labels);
  const Dims batch = among(a.labels, shared & kept);
  const Dims inner = among(a.labels, shared & ~kept);
  const Dims rows = among(a.labels, ~shared);
  const Dims columns = among(b.labels, ~shared);
  const Dims labels = joined(joined(batch, rows), columns);
  const auto shape_of = [&](Dims list) {
    for (std::int64_t& entry : list) entry = sizes[entry];
    return list;
  };
  detail::check_shape(shape_of(labels), "einsum");
  const DType dtype = detail::promote(a.tensor.dtype(), b.tensor.dtype(), "einsum");

  if (inner.empty()) return {term(a.arranged(labels), b.arranged(labels)), labels};
  // Dot products would make a long batch of tiny matrices.
  if (rows.empty() && columns.empty() && dtype != bool_) {
    const detail::AxisSet axes(detail::sublist(detail::iota(a.tensor.ndim()), std::ssize(batch)),
                               a.tensor.ndim(), "einsum");
    const Dims order = joined(batch, inner);
    return {
        term.bind(a.arranged(order), b.arranged(order)).reduce(detail::Combine::add, axes, false),
        labels};
  }
  const auto as_matrices = [&](const Factor& x, const Dims& down, const Dims& across) {
    const Shape matrix{detail::element_count(shape_of(down)),
                       detail::element_count(shape_of(across))};
    return x.arranged(joined(joined(batch, down), across))
        .astype(dtype, {.copy = false})
        .reshape(joined(shape_of(batch), matrix));
  };
  const Tensor product = multiply_matrices(as_matrices(a, rows, inner),
                                           as_matrices(b, inner, columns), rounding, "einsum");
  return {product.reshape(shape_of(labels)), labels};
}

/// Whether b has the earliest of the output's labels that only one factor has. It is then better
/// on the left, where its axes come first.
bool leads_output(const Factor& b, const Factor& a, const Dims& output) {
  const Dims own = among(output, set_of(a.labels) ^ set_of(b.labels));
  return !own.empty() && set_of(b.labels)[own[0]];
}

/// Sums each factor over the labels that only it has, and returns those that remain.
std::vector<LabelSet> sum_lone_labels(std::vector<Factor>& factors, const LabelSet& output) {
  LabelSet seen = output;
  LabelSet needed;
  for (const Factor& factor : factors) {
    needed |= seen & set_of(factor.labels);
    seen |= set_of(factor.labels);
  }
  std::vector<LabelSet> remaining;
  for (Factor& factor : factors) {
    factor = summed(factor, needed);
    remaining.push_back(set_of(factor.labels));
  }
  return remaining;
}

}  // namespace

Tensor einsum(std::string_view subscripts, const std::vector<Tensor>& operands) {
  std::vector<Shape> shapes;
  DType dtype = bool_;
  for (const Tensor& x : operands) {
    shapes.push_back(x.shape());
    dtype = detail::promote(dtype, x.dtype(), "einsum");
  }
  const auto [inputs, output, sizes] = detail::parse_subscripts(subscripts, shapes);
  detail::check_shape(Shape(output.size(), 1), "einsum");
  std::vector<Factor> factors;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    factors.push_back(simplified({operands[i], inputs[i]}));
    factors[i].tensor = factors[i].tensor.astype(dtype, {.copy = false});
  }
  const auto steps =
      detail::contraction_order(sum_lone_labels(factors, set_of(output)), set_of(output), sizes);
  for (const detail::ContractionStep& step : steps) {
    Factor a = std::move(factors[step.left]);
    Factor b = std::move(factors[step.right]);
    if (leads_output(b, a, output)) std::swap(a, b);
    const bool is_last = &step == &steps.back();
    factors.push_back(contracted(a, b, step.kept, sizes,
                                 is_last ? detail::Rounding::to_operands : detail::Rounding::none));
  }
  const Tensor result = factors.back().arranged(output).astype(dtype, {.copy = false});
  return steps.empty() && result.shares_storage_with(operands[0]) ? result : result.contiguous();
}

Tensor kron(const Tensor& x1, const Tensor& x2) {
  static const Formula product("kron", detail::Op::multiply);
  const int rank = std::max(x1.ndim(), x2.ndim());
  const Shape blocks = joined(Shape(rank - x1.ndim(), 1), x1.shape());
  const Shape block = joined(Shape(rank - x2.ndim(), 1), x2.shape());
  // Axes of size 1 are left out on the way, so that the doubled rank stays within the limit.
  Shape outer;
  Shape inner;
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    detail::check_shape({blocks[axis], block[axis]}, "kron");
    shape.push_back(blocks[axis] * block[axis]);
    for (const auto& [first, second] :
         {std::pair<std::int64_t, std::int64_t>(blocks[axis], 1), {1, block[axis]}}) {
      if (first * second == 1) continue;
      outer.push_back(first);
      inner.push_back(second);
    }
  }
  detail::check_shape(outer, "kron");
  return product(x1.reshape(outer), x2.reshape(inner)).reshape(shape);
}

}  // namespace plait
