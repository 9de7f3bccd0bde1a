#pragma once

#include "transforms/marked_call.hpp"

namespace plait::detail {

enum class JacobianMode : std::uint8_t { cheaper, forward, reverse };

/// For each of the call's outputs in turn, its derivative by each primal. All are real floats.
Tensors jacobian_blocks(const MarkedCall& call, JacobianMode mode, const char* function);

}  // namespace plait::detail
