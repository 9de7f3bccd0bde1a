// What every kernel, and the code that is generated for its `Config`, can use.

#pragma once

#include "backends/cuda/codegen/dtypes.cuh"
#include "backends/cuda/codegen/launch.cuh"
#include "backends/cuda/codegen/loop.cuh"
#include "backends/cuda/codegen/math.cuh"
#include "backends/cuda/codegen/vector.cuh"
