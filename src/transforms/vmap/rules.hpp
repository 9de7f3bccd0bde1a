#pragma once

// The rules of the built-in primitives, each as `Batchable::batch`, and what they are written with.

#include "primitives/attention.hpp"
#include "primitives/backend.hpp"
#include "primitives/convolution.hpp"
#include "primitives/experts.hpp"
#include "primitives/factorization.hpp"
#include "primitives/fourier.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/indexing.hpp"
#include "primitives/map_each.hpp"
#include "primitives/matmul.hpp"
#include "primitives/movement.hpp"
#include "primitives/routine.hpp"
#include "primitives/row_map.hpp"
#include "primitives/rows.hpp"
#include "primitives/sparse_matmul.hpp"
#include "primitives/sparse_solve.hpp"
#include "transforms/vmap/batching.hpp"

namespace plait::detail::batching {

/// Where the examples go in the axis that they join: as its slower or its faster index.
enum class Order : std::uint8_t { outer, inner };

/// x, whose first axis is the examples, with those joined to an example's axis `axis`. What x only
/// repeats is not copied.
Tensor fold(const Tensor& x, int axis, Order order = Order::outer);
/// The inverse of `fold`, as a view.
Tensor unfold(const Tensor& x, int axis, std::int64_t size, Order order = Order::outer);
/// x with size 1 along the axes that it only repeats.
Tensor without_repeats(const Tensor& x);
/// The sum of x over its first axis.
Tensor sum_of_examples(const Tensor& x);
/// Whether the back end has a kernel for an optional primitive.
template <class Optional>
bool is_supported(const Optional& primitive, const Tensors& operands) {
  SmallVector<const Array*, 8> arrays;
  for (const Tensor& x : operands) arrays.push_back(&array_of(x));
  return Backend::of(operands[0].device()).supports(primitive, arrays).has_kernel;
}

Tensors batch_rule(const Map& map, const BatchedCall& call);
Tensors batch_rule(const MapEach& each, const BatchedCall& call);
Tensors batch_rule(const Reduce& reduce, const BatchedCall& call);
Tensors batch_rule(const RowMap& map, const BatchedCall& call);
Tensors batch_rule(Gather gather, const BatchedCall& call);
Tensors batch_rule(const Scatter& scatter, const BatchedCall& call);
Tensors batch_rule(Overwrite overwrite, const BatchedCall& call);
Tensors batch_rule(Concat concat, const BatchedCall& call);
Tensors batch_rule(Routine routine, const BatchedCall& call);
Tensors batch_rule(const UnpackWeight& unpack, const BatchedCall& call);
Tensors batch_rule(const Matmul& product, const BatchedCall& call);
Tensors batch_rule(const SemiringMatmul& product, const BatchedCall& call);
Tensors batch_rule(const FusedMatmul& product, const BatchedCall& call);
Tensors batch_rule(const ExpertMatmul& product, const BatchedCall& call);
Tensors batch_rule(const ExpertGradient& product, const BatchedCall& call);
Tensors batch_rule(const Convolution& convolution, const BatchedCall& call);
Tensors batch_rule(const SparseMatmul& product, const BatchedCall& call);
Tensors batch_rule(const SampledMatmul& product, const BatchedCall& call);
Tensors batch_rule(const SparseSolve& solve, const BatchedCall& call);
Tensors batch_rule(const Factorization& factorization, const BatchedCall& call);
Tensors batch_rule(const Attention& attention, const BatchedCall& call);
Tensors batch_rule(const AttentionGradient& gradient, const BatchedCall& call);

/// These take one contiguous input with any leading axes.
template <class P>
  requires std::same_as<P, Scan> || std::same_as<P, Sort> || std::same_as<P, Fourier> ||
           std::same_as<P, FindExtreme> || std::same_as<P, Transfer>
Tensors batch_rule(const P& primitive, const BatchedCall& call) {
  return call.run(primitive, {call.stacked(0).contiguous()});
}

inline Tensors batch_rule(const Search& search, const BatchedCall& call) {
  if (call.varies(0))
    return call.run(search, {call.stacked(0).contiguous(), call.stacked(1).contiguous()});
  // The examples join the sought elements of each row.
  const int last = call.stacked(1).ndim() - 2;
  const Tensors found =
      call.run(search, {call.inputs[0].tensor, fold(call.stacked(1), last).contiguous()});
  return {unfold(found[0], last, call.size)};
}

// These give their outputs' sums over the examples, which join the primitive's own sum.

Tensors sum_rule(const Map& map, const BatchedCall& call);
Tensors sum_rule(const Reduce& reduce, const BatchedCall& call);
Tensors sum_rule(const Matmul& product, const BatchedCall& call);
Tensors sum_rule(const ExpertGradient& product, const BatchedCall& call);
Tensors sum_rule(const Convolution& convolution, const BatchedCall& call);
/// For one that adds, and whose first input is given as its sum.
Tensors sum_rule(const Scatter& scatter, const BatchedCall& call);

/// Whether each output is linear in the inputs that vary, taken together.
bool is_linear(const Code& code, const Flags& varies);

}  // namespace plait::detail::batching
