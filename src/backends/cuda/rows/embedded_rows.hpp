#pragma once

#include "backends/cuda/codegen/arguments.hpp"
#include "primitives/prologue.hpp"

namespace plait::detail::cuda {

/// Lets each block of another kernel run a row of the prologue, with eight lanes in each of its
/// threads. Adds the `Config` of `map_rows.cuh` and `x_among(outputs)`, and appends its parameter.
void embed_prologue(const Prologue& prologue, int threads, KernelSpec& kernel,
                    Arguments& arguments);

}  // namespace plait::detail::cuda
