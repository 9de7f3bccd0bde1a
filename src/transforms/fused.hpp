#pragma once

#include "dispatch/dispatch.hpp"

namespace plait::detail {

/// An operation with kernels of its own, and the composition that defines it.
///
/// The kernels serve the result and its first reverse derivative. Forward mode, and gradients that
/// are themselves recorded, go through the composition. The functions are kept on the tape, so they
/// must capture no tensor and nothing by reference.
struct Fused {
  /// Gives the results, and then anything more that `backward` needs. Nothing in it is recorded.
  using Forward = Function;
  /// Takes the inputs, all that `forward` gave, and a cotangent or nothing for each result. Gives a
  /// gradient for each `wanted` input, or no tensors at all to leave that to the composition.
  using Backward = std::function<Tensors(const Tensors& inputs, const Tensors& outputs,
                                         const Tensors& cotangents, const Flags& wanted)>;

  /// Which of the outputs `backward` reads. The others are not kept, and may be written to.
  enum class Saved : std::uint8_t { nothing, extras, all };

  /// Runs `forward`, records it as one step, and returns the results.
  Tensors operator()(const Tensors& inputs) const;

  const char* function;
  Function composition;
  Forward forward;
  Backward backward;
  std::size_t result_count = 1;
  Saved saved = Saved::nothing;
};

}  // namespace plait::detail
