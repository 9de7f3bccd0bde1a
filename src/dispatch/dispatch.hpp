#pragma once

// The dispatcher: the one way from an operation to a back end.

#include "dispatch/tape.hpp"

namespace plait::detail {

/// Checks the inputs, infers the outputs, runs or traces the primitive, and records it if an input
/// requires a gradient. The outputs are new and contiguous.
void dispatch(const Primitive& primitive, const Rules& rules, const Inputs& inputs,
              std::span<Tensor> outputs);

/// As above, for one output.
inline Tensor dispatch(const Primitive& primitive, const Rules& rules, const Inputs& inputs) {
  Tensor output;
  dispatch(primitive, rules, inputs, {&output, 1});
  return output;
}

/// Runs or traces the primitive with existing tensors as its outputs, as if the inputs were read
/// first. Nothing is recorded, but the tape will notice the write. The primitive must allow an
/// output to be exactly its input.
void dispatch_into(const Primitive& primitive, const Inputs& inputs,
                   std::span<const Tensor> destinations);

/// Runs a primitive on operands that are already checked and allocated, on its outputs' device. A
/// profile shows it under `label`, or without one under its function's name.
void execute(const Primitive& primitive, Arrays inputs, Arrays outputs,
             std::string_view label = {});

/// A new contiguous tensor whose elements are not set.
Tensor allocate(const Shape& shape, DType dtype, Device device, const char* function);

/// Pointers to each of `tensors`.
Inputs inputs_of(std::span<const Tensor> tensors);

}  // namespace plait::detail
