// Multi-tensor apply, as in Apex's fused optimizers: runs a generated program over many groups of
// contiguous operands in one launch. Each block finds its group by binary search.
//
// Config has:
//   UNROLL   the vectors that a thread takes.
//   GROUPS   the rows of the table: a power of two.
//   Program  `ProgramSource::computation`, with `read_inputs` and `write_outputs` for a `Mover`.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/map/map_each_params.hpp"

namespace plait::kernels {

template <class Config>
struct MapEachKernel : DefaultLaunchBounds {
  using Program = typename Config::Program;
  static constexpr int UNROLL = Config::UNROLL;
  static constexpr int GROUPS = Config::GROUPS;
  using Inputs = typename Program::Inputs;
  using Outputs = typename Program::Outputs;
  static constexpr int LANES = Program::LANES;
  using Params = MapEachParams<Program, GROUPS>;
  using Group = typename Params::Group;

  // Moves the lanes that start at `first` in a group's operands: all at once if `IsWhole`, and
  // otherwise one by one, up to the group's end.
  template <bool IsWhole>
  struct Mover {
    const Group& group;
    int64 first;

    template <Access access, class T>
    void read(Vector<T, LANES>& to, int operand) const {
      if constexpr (access == repeated || IsWhole) {
        load<access>(to, group.bases[operand], access == repeated ? 0 : first, int64(1));
      } else {
        const T* elements = static_cast<const T*>(group.bases[operand]);
#pragma unroll
        for (int i = 0; i < LANES; ++i)
          to.lanes[i] = elements[first + i < group.count ? first + i : first];
      }
    }

    template <class T>
    void write(const Vector<T, LANES>& from, int operand) const {
      if constexpr (IsWhole) {
        store_whole(from, static_cast<T*>(group.bases[operand]) + first);
      } else {
#pragma unroll
        for (int i = 0; i < LANES; ++i) {
          if (first + i < group.count)
            static_cast<T*>(group.bases[operand])[first + i] = from.lanes[i];
        }
      }
    }
  };

  // The last group that starts at or before this block.
  static const Group& group_of_block(const Params& params, BlockIndex block) {
    int found = 0;
#pragma unroll
    for (int step = GROUPS / 2; step > 0; step /= 2) {
      if (params.groups[found + step].first_block <= block.x) found += step;
    }
    return params.groups[found];
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    static_assert((GROUPS & (GROUPS - 1)) == 0 && sizeof(Params) <= most_parameter_bytes);
    constexpr int stride = THREADS * LANES;
    const Group& group = group_of_block(params, block);
    const int64 start = (block.x - group.first_block) * (stride * UNROLL);
    const int64 first = start + threadIdx.x * LANES;
    wait_for_earlier_kernels();

    if (group.is_aligned && start + stride * UNROLL <= group.count) {
      // Every load starts before the first result is needed.
      Inputs inputs[UNROLL];
#pragma unroll
      for (int i = 0; i < UNROLL; ++i)
        Program::read_inputs(inputs[i], Mover<true>{group, first + i * stride});
#pragma unroll
      for (int i = 0; i < UNROLL; ++i) {
        Outputs outputs;
        Program::compute(outputs, inputs[i], params.operands);
        Program::write_outputs(outputs, Mover<true>{group, first + i * stride});
      }
      return;
    }
#pragma unroll 1
    for (int i = 0; i < UNROLL && first + i * stride < group.count; ++i) {
      const Mover<false> mover{group, first + i * stride};
      Inputs inputs;
      Outputs outputs;
      Program::read_inputs(inputs, mover);
      Program::compute(outputs, inputs, params.operands);
      Program::write_outputs(outputs, mover);
    }
  }
};

}  // namespace plait::kernels
