#pragma once

#include "compile/control/primitives.hpp"
#include "compile/control/traced_body.hpp"

namespace plait::detail::compiler {

/// Runs or traces a loop, given an operand for each of the body's variables, and records it if a
/// gradient is needed. Returns the carry and then the stacked results.
Tensors run_loop(const std::shared_ptr<const TracedBody>& body, const LoopForm& form,
                 Tensors operands);

/// A tensor like each entry of x's first axis, with no elements.
Tensor slice_model(const Tensor& x);

}  // namespace plait::detail::compiler
