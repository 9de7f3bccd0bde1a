// Runs the generated `compute` over many groups of contiguous operands. The generator defines
// `Operands`, `Inputs`, `Outputs`, `read_inputs`, `write_outputs` and the constants in capitals.

struct Group {
  // Ascending. Unused rows have the largest number.
  int64 first_block;
  int64 count;
  // Whether every operand that is not repeated starts at a whole vector.
  int64 is_aligned;
  void* bases[OPERANDS];
};

struct Arguments {
  // Only the scalars are used.
  Operands operands;
  Group groups[GROUPS];
};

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
inline const Group& group_of_block(const Arguments& args) {
  int found = 0;
#pragma unroll
  for (int step = GROUPS / 2; step > 0; step /= 2) {
    if (args.groups[found + step].first_block <= blockIdx.x) found += step;
  }
  return args.groups[found];
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  static_assert((GROUPS & (GROUPS - 1)) == 0 && sizeof(Arguments) <= 4096);
  constexpr int stride = THREADS * LANES;
  const Group& group = group_of_block(args);
  const int64 start = (blockIdx.x - group.first_block) * (stride * UNROLL);
  const int64 first = start + threadIdx.x * LANES;
  wait_for_earlier_kernels();

  if (group.is_aligned && start + stride * UNROLL <= group.count) {
    // Every load starts before the first result is needed.
    Inputs inputs[UNROLL];
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) read_inputs(inputs[i], Mover<true>{group, first + i * stride});
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      Outputs outputs;
      compute(outputs, inputs[i], args.operands);
      write_outputs(outputs, Mover<true>{group, first + i * stride});
    }
    return;
  }
#pragma unroll 1
  for (int i = 0; i < UNROLL && first + i * stride < group.count; ++i) {
    const Mover<false> mover{group, first + i * stride};
    Inputs inputs;
    Outputs outputs;
    read_inputs(inputs, mover);
    compute(outputs, inputs, args.operands);
    write_outputs(outputs, mover);
  }
}
