#pragma once

#include "backends/webgpu/codegen/shader_launch.hpp"
#include "primitives/prologue.hpp"

namespace plait::detail::webgpu {

// Each runs a product whose workgroups start with `row`, or does nothing and returns false.

bool matmul_after(WebGpuBackend& backend, const ShaderLaunch& row, const RowProduct& product);
bool packed_matmul_after(WebGpuBackend& backend, const ShaderLaunch& row,
                         const RowProduct& product);

}  // namespace plait::detail::webgpu
