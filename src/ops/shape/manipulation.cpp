// The functions of `manipulation.hpp` that copy.

#include "plait/manipulation.hpp"

#include "ops/blocks/blocks.hpp"
#include "ops/kit/formula.hpp"
#include "plait/creation.hpp"
#include "primitives/movement.hpp"

namespace plait {

using detail::fail;
using detail::Flags;
using detail::Formula;
using detail::Node;
using detail::Value;

namespace {

const struct ConcatRules final : detail::Rules {
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const int axis = node.primitive<detail::Concat>().axis;
    Tensors gradients;
    std::int64_t start = 0;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const std::int64_t length = node.input_spec(i).shape[axis];
      gradients.push_back(wanted[i] ? narrow(cotangents[0], axis, start, length) : Tensor());
      start += length;
    }
    return gradients;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return {concat(or_zeros(node, tangents), {.axis = node.primitive<detail::Concat>().axis})};
  }
} concat_rules;

Tensor join(Tensors parts, int axis, const char* function) {
  if (parts.empty()) fail<ValueError>(function, "needs at least one tensor");
  DType dtype = parts[0].dtype();
  for (const Tensor& x : parts) dtype = detail::promote(dtype, x.dtype(), function);
  for (Tensor& x : parts) x = x.astype(dtype, {.copy = false});
  const detail::Concat primitive(function, detail::normalize_axis(axis, parts[0].ndim(), function));
  return dispatch(primitive, concat_rules, detail::inputs_of(parts));
}

/// Applies a formula of an element, its row, its column and the diagonal `k`.
Tensor keep_triangle(const Formula& formula, const Tensor& x, std::int64_t k,
                     const char* function) {
  if (x.ndim() < 2) fail<ValueError>(function, x.shape(), " has fewer than two axes");
  const TensorOptions on_device{.device = x.device()};
  return formula(x, expand_dims(arange(x.shape(-2), on_device), 1), arange(x.shape(-1), on_device),
                 k);
}

}  // namespace

Tensor concat(const std::vector<Tensor>& arrays, ConcatOptions options) {
  Tensors parts = arrays;
  if (!options.axis) {
    for (Tensor& x : parts) x = x.flatten();
  }
  return join(parts, options.axis.value_or(0), "concat");
}

Tensor stack(const std::vector<Tensor>& arrays, AxisOptions options) {
  Tensors parts;
  for (const Tensor& x : arrays) {
    if (x.shape() != arrays[0].shape()) {
      fail<ValueError>("stack", "the shapes ", arrays[0].shape(), " and ", x.shape(), " differ");
    }
    parts.push_back(expand_dims(x, detail::normalize_axis(options.axis, x.ndim() + 1, "stack")));
  }
  return join(parts, options.axis, "stack");
}

Tensor copy(const Tensor& x) {
  static const Formula formula("copy", [](Value element) { return element; });
  if (detail::is_block_type(x.dtype())) return from_blocks(formula(to_blocks(x)), x.dtype());
  return formula(x);
}

Tensor contiguous(const Tensor& x) { return x.is_contiguous() ? x : copy(x); }

Tensor tril(const Tensor& x, TriangleOptions options) {
  static const Formula formula("tril", [](Value element, Value row, Value column, Value k) {
    return where(column - row <= k, element, false);
  });
  return keep_triangle(formula, x, options.k, "tril");
}

Tensor triu(const Tensor& x, TriangleOptions options) {
  static const Formula formula("triu", [](Value element, Value row, Value column, Value k) {
    return where(column - row >= k, element, false);
  });
  return keep_triangle(formula, x, options.k, "triu");
}

}  // namespace plait
