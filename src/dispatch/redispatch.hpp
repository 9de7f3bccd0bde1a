#pragma once

// For doing the work of a trace that has ended on the very storages that it made.

#include "dispatch/tape.hpp"

namespace plait::detail {

/// Treats a placeholder as a new output: it gets memory, or joins this thread's trace.
void adopt_placeholder(const std::shared_ptr<Storage>& storage, const char* function);

/// Runs or traces a step again. Tracing has checked it, and has told the tape of its writes.
void redispatch(const Primitive& primitive, const Inputs& inputs, std::span<const Tensor> outputs,
                bool writes_in_place);

}  // namespace plait::detail
