// A whole loop as one kernel: each thread runs all the steps of one example, with the carry in
// registers.
//
// Config has:
//   CARRIED, SLICED, ENDS_EARLY  as `LoopMap` has them.
//   Program                      from `KernelSpec::with_program`, with one lane.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/map/loop_map_params.hpp"

namespace plait::kernels {

template <class Config>
struct LoopMapKernel {
  using Program = typename Config::Program;
  using Params = LoopMapParams<Program>;
  using Inputs = typename Program::Inputs;
  using Outputs = typename Program::Outputs;
  // Latency bounds each thread, so small blocks spread the examples over many multiprocessors.
  static constexpr int THREADS = 32;
  static constexpr int MIN_BLOCKS = 0;
  static constexpr int CARRIED = Config::CARRIED;
  static constexpr int INPUTS = Program::INPUTS;

  template <int I>
  struct Number {
    static constexpr int value = I;
  };

  // Calls `visit` with each number from First up to End.
  template <int First, int End, class Visit>
  static void for_each(const Visit& visit) {
    if constexpr (First + 1 == End) {
      visit(Number<First>());
    } else if constexpr (First < End) {
      for_each<First, (First + End) / 2>(visit);
      for_each<(First + End) / 2, End>(visit);
    }
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    const int64 example = int64(block.x) * THREADS + threadIdx.x;
    if (example >= params.examples.count) return;
    const auto offset = [&](int operand, int64 step) {
      return example * params.examples.axes[0].strides[operand] +
             step * params.operands.lane_steps[operand];
    };
    Inputs in, next;
    Outputs out;
    int64 step = 0;
    const auto fetch = [&](Inputs& to, auto number, int64 at) {
      constexpr int i = decltype(number)::value;
      load<packed>(Program::template input_number<i>(to), params.operands.bases[i], offset(i, at),
                   int64(0));
    };
    const auto put = [&](auto number) {
      constexpr int i = decltype(number)::value;
      store<packed>(Program::template output_number<i>(out), params.operands.bases[INPUTS + i],
                    offset(INPUTS + i, i < CARRIED ? 0 : step), int64(0));
    };

    for_each<0, INPUTS>([&](auto number) { fetch(in, number, 0); });
    while (true) {
      // The next step's inputs arrive while this one computes.
      const int64 ahead = step + 1 < params.steps ? step + 1 : step;
      for_each<CARRIED, CARRIED + Config::SLICED>([&](auto number) { fetch(next, number, ahead); });
      Program::compute(out, in, params.operands);
      for_each<CARRIED, Program::OPERANDS - INPUTS>(put);
      if (++step == params.steps) break;
      if constexpr (Config::ENDS_EARLY != 0) {
        if (decode(out.y0.lanes[0]) == 0) break;
      }
      for_each<0, CARRIED + Config::SLICED>([&](auto number) {
        constexpr int i = decltype(number)::value;
        if constexpr (i < CARRIED) {
          Program::template input_number<i>(in) = Program::template output_number<i>(out);
        } else {
          Program::template input_number<i>(in) = Program::template input_number<i>(next);
        }
      });
    }
    for_each<0, CARRIED>(put);
  }
};

}  // namespace plait::kernels
