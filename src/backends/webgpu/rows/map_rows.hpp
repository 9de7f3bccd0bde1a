#pragma once

#include "backends/webgpu/codegen/shader_launch.hpp"
#include "primitives/prologue.hpp"

namespace plait::detail::webgpu {

/// The arguments of `map_rows.wgsl` as the prologue of a product. The map has one row, whose width
/// is a multiple of 4.
ShaderLaunch prologue_launch(WebGpuBackend& backend, const Prologue& prologue);

}  // namespace plait::detail::webgpu
