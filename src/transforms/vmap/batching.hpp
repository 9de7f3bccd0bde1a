#pragma once

// Batching rules: how one example's primitive becomes work on all the examples at once.

#include "dispatch/dispatch.hpp"

namespace plait::detail {

/// A value of each example.
struct Batched {
  /// If it varies, the examples are its first axis. Otherwise they all share it.
  Tensor tensor;
  bool varies = false;
};

/// The operands of one example's primitive, for all the examples. There is one at least.
struct BatchedCall {
  /// The shape that an input has in one example.
  Shape shape_of(std::size_t input) const;
  bool varies(std::size_t input) const { return inputs[input].varies; }
  /// Whether any input varies among those from `first` on.
  bool any_varies(std::size_t first = 0) const;
  /// An input with the examples as its first axis. A shared one is broadcast.
  Tensor stacked(std::size_t input) const;
  /// An input that broadcasts to [examples, `rank` axes] as one example's does to those axes.
  Tensor aligned(std::size_t input, std::size_t rank) const;
  /// `aligned` for each input from `first` on.
  Tensors all_aligned(std::size_t first, std::size_t rank) const;
  /// The sum of an input over the examples.
  Tensor summed(std::size_t input) const;

  /// Dispatches a primitive that has as many outputs as the example's.
  Tensors run(const Primitive& primitive, const Tensors& operands) const;
  /// As `run`, straight into the destinations if there are any.
  Tensors run_in_place(const Primitive& primitive, const Tensors& operands) const;

  std::int64_t size;
  std::vector<Batched> inputs{};
  /// The shapes and dtypes of one example's outputs.
  std::span<const Array> outputs{};
  /// If the primitive writes in place, where to, with the examples first.
  Tensors destinations{};
};

/// The batching rule of a primitive that is defined above this layer.
class Batchable {
 public:
  virtual ~Batchable() = default;
  bool operator==(const Batchable&) const = default;
  /// As `batch` below, where some input varies. No tensors at all mean that this call has no
  /// batched form, and it then runs example by example.
  virtual Tensors batch(const BatchedCall& call) const = 0;
};

/// Runs the primitive for each example. An output has the elements of [examples, its own shape] in
/// row-major order, in any shape, and is a destination or shares nothing with the inputs.
Tensors batch(const Primitive& primitive, const BatchedCall& call);

/// The inputs of which only the sums over the examples are needed, if that is so of the outputs.
/// `varies` has a flag for each input.
Flags summable_inputs(const Primitive& primitive, const Flags& varies);
/// The sums of `batch`'s outputs over the examples, where possible without storing the terms. The
/// `summable_inputs` are given as their sums, and as shared.
Tensors batch_and_sum(const Primitive& primitive, const BatchedCall& call, const Flags& summable);

/// Traces `f` on one example, and runs its work for `size` of them, without recording it. A result
/// varies if it depends on an argument that does, or on a random draw.
std::vector<Batched> for_each_example(const Function& f, const std::vector<Batched>& arguments,
                                      std::int64_t size);

}  // namespace plait::detail
