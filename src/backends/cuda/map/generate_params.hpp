// The parameter of `generate.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

/// An engine's state, or a jump. `primitives/generate.hpp` describes both.
struct EngineWords {
  uint64 a, b, c, d;
};

struct GenerateParams {
  /// A thread's number has this many bits, and each bit that is set costs the thread one jump.
  static constexpr int levels = 16;

  uint64* output;
  int64 count;
  /// The words that each thread draws: an even number.
  int64 run;
  EngineWords state;
  EngineWords one_step;
  /// Jumps over 1, 2, 4, ... runs.
  EngineWords jumps[levels];
};

}  // namespace plait::kernels
