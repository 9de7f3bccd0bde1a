#pragma once

#include <optional>
#include <vector>

#include "ir/program.hpp"

namespace plait::detail {

/// One flag for each input or output.
using Flags = std::vector<bool>;

/// A derivative of a program, as another program with the same scalars.
struct Derivative {
  /// For each input of `program`, which value it reads. The numbers run through the original's
  /// inputs, then the incoming derivatives (a cotangent for each of its outputs, or a tangent for
  /// each of its inputs), and last its outputs, of which only row reductions and `read_back` are
  /// read.
  std::vector<int> sources;
  /// For each output of `code`, the original's input (reverse mode) or output (forward mode) that
  /// it belongs to. Those whose derivative is zero are left out.
  std::vector<int> targets;
  const Program* program = nullptr;
};

/// The gradients of the `wanted` inputs, given cotangents of the `given` outputs. It recomputes
/// all forward values but the reductions of rows that are outputs. `unrounded` keeps narrow floats
/// in `float32`.
const Derivative* reverse_derivative(const Program& program, const Flags& given,
                                     const Flags& wanted, bool unrounded = false);
/// As above, with a flag in `unrounded` for each input. The output `read_back` stands in for the
/// value that it was rounded from, which is then not recomputed.
const Derivative* reverse_derivative(const Program& program, const Flags& given,
                                     const Flags& wanted, const Flags& unrounded,
                                     std::optional<int> read_back = {});

/// The tangents of the outputs, given those of the `given` inputs.
const Derivative* forward_derivative(const Program& program, const Flags& given,
                                     std::optional<int> read_back = {});

}  // namespace plait::detail
