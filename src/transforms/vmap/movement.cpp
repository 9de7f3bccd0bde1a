// The batching rules of the primitives that select, move or order elements, and of `Routine`.

#include "plait/manipulation.hpp"
#include "transforms/vmap/rules.hpp"

namespace plait::detail::batching {
namespace {

/// A selection for each example, from a tensor that has the examples as its first axis or not.
Selection selection_for_each(Selection selection, std::int64_t size, bool tensor_varies) {
  selection.shape = joined({size}, selection.shape);
  for (std::int64_t& source : selection.sources) {
    if (source != Selection::indexed) ++source;
  }
  if (tensor_varies) selection.sources = joined({0}, selection.sources);
  return selection;
}

Tensors scatter_into(const Tensor& x, bool varies, Scatter scatter, const BatchedCall& call) {
  Tensors operands = call.all_aligned(1, scatter.selection.shape.size());
  scatter.selection = selection_for_each(scatter.selection, call.size, varies);
  operands[0] = broadcast_to(operands[0], scatter.selection.shape);
  operands.insert(operands.begin(), x);
  return call.run_in_place(scatter, operands);
}

}  // namespace

Tensors batch_rule(Gather gather, const BatchedCall& call) {
  Tensors operands = call.all_aligned(1, gather.selection.shape.size());
  operands.insert(operands.begin(), call.inputs[0].tensor);
  gather.selection = selection_for_each(gather.selection, call.size, call.varies(0));
  return call.run(gather, operands);
}

Tensors batch_rule(const Scatter& scatter, const BatchedCall& call) {
  return scatter_into(call.stacked(0), true, scatter, call);
}

Tensors batch_rule(Overwrite overwrite, const BatchedCall& call) {
  Layout& region = overwrite.region;
  region.shape = joined({call.size}, region.shape);
  region.strides = joined({call.outputs[0].count()}, region.strides);
  return call.run(overwrite, {call.stacked(0), call.stacked(1)});
}

Tensors batch_rule(Concat concat, const BatchedCall& call) {
  Tensors parts;
  while (parts.size() < call.inputs.size()) parts.push_back(call.stacked(parts.size()));
  ++concat.axis;
  return call.run(concat, parts);
}

Tensors batch_rule(Routine routine, const BatchedCall& call) {
  const Tensors operands = call.all_aligned(0, routine.shape.size());
  routine.shape = joined({call.size}, routine.shape);
  return call.run(routine, operands);
}

Tensors batch_rule(const UnpackWeight& unpack, const BatchedCall& call) {
  if (call.varies(UnpackWeight::words)) return {};
  const Tensor rows = call.stacked(UnpackWeight::rows).flatten().contiguous();
  return call.run(unpack, {call.inputs[UnpackWeight::words].tensor, rows});
}

Tensors sum_rule(const Scatter& scatter, const BatchedCall& call) {
  return scatter_into(call.inputs[0].tensor, false, scatter, call);
}

}  // namespace plait::detail::batching
