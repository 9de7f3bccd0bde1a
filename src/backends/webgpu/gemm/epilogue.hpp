#pragma once

#include "backends/webgpu/codegen/shader_launch.hpp"
#include "primitives/map.hpp"

namespace plait::detail::webgpu {

/// Gives a kernel what `epilogue.wgsl` needs. `others` are the epilogue's inputs after the
/// accumulators, and every output lies in its storage as `results` says.
void pass_epilogue(ShaderLaunch& kernel, const Map& epilogue, Arrays others, Arrays outputs,
                   const Layout& results, int lanes);

}  // namespace plait::detail::webgpu
