// The PCG64 and xoshiro256** engines, in parallel by jump-ahead: each thread jumps to its own run
// of the sequence, so the words are those that the CPU draws one by one.
//
// Config has:
//   IS_PCG  which of the two engines it is.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/map/generate_params.hpp"

namespace plait::kernels {

template <class Config>
struct GenerateKernel : DefaultLaunchBounds {
  static constexpr int IS_PCG = Config::IS_PCG;
  using Params = GenerateParams;
  using Words = EngineWords;

  static uint64 rotate_left(uint64 x, uint32 count) {
    return x << (count & 63) | x >> (-count & 63);
  }

  // (a, b) * (jump.a, jump.b) + (c, d) * (jump.c, jump.d), in 128 bits.
  static Words jump_pcg(Words s, Words jump) {
    const uint64 first = s.a * jump.a;
    const uint64 low = first + s.c * jump.c;
    const uint64 high = multiply_high(s.a, jump.a) + s.a * jump.b + s.b * jump.a +
                        multiply_high(s.c, jump.c) + s.c * jump.d + s.d * jump.c + (low < first);
    return {low, high, s.c, s.d};
  }

  static Words step_xoshiro(Words s) {
    return {s.a ^ s.b ^ s.d, s.a ^ s.b ^ s.c, s.a ^ s.c ^ s.b << 17, rotate_left(s.b ^ s.d, 45)};
  }

  static Words jump_xoshiro(Words s, Words jump) {
    Words total = {0, 0, 0, 0};
#pragma unroll 1
    for (int word = 0; word < 4; ++word, jump = {jump.b, jump.c, jump.d, 0}) {
#pragma unroll 4
      for (int bit = 0; bit < 64; ++bit, s = step_xoshiro(s)) {
        if (jump.a >> bit & 1) total = {total.a ^ s.a, total.b ^ s.b, total.c ^ s.c, total.d ^ s.d};
      }
    }
    return total;
  }

  static uint64 next_word(Words& s, const Params& params) {
    if (IS_PCG) {
      s = jump_pcg(s, {params.one_step.a, params.one_step.b, 1, 0});
      return rotate_left(s.a ^ s.b, 64 - uint32(s.b >> 58));
    }
    const uint64 word = rotate_left(s.b * 5, 7) * 9;
    s = step_xoshiro(s);
    return word;
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    const uint32 thread = block.x * THREADS + threadIdx.x;
    int64 at = thread * params.run;
    if (at >= params.count) return;
    Words state = params.state;
#pragma unroll 1
    for (int level = 0; level < Params::levels; ++level) {
      if ((thread >> level & 1) == 0) continue;
      state =
          IS_PCG ? jump_pcg(state, params.jumps[level]) : jump_xoshiro(state, params.jumps[level]);
    }
    const int64 end = minimum(at + params.run, params.count);
    for (; at + 1 < end; at += 2) {
      Vector<uint64, 2> pair;
      pair.lanes[0] = next_word(state, params);
      pair.lanes[1] = next_word(state, params);
      store<packed>(pair, params.output, at, int64(1));
    }
    if (at < end) params.output[at] = next_word(state, params);
  }
};

}  // namespace plait::kernels
