// The parts that many kernels' parameters have in common. Like every `*params.hpp`, this file is
// read by both the host's compiler and NVRTC, which has no standard headers.
//
// The host cannot instantiate a template whose lengths it learns only at run time, so `params.cpp`
// lays out `Loop` and `Operands`. Each generated kernel asserts that the sizes agree.

#pragma once

namespace plait::kernels {

// In kernels, types have the names of their dtypes.
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

/// The size of a block, unless its kernel says otherwise.
inline constexpr int threads_in_block = 256;

/// The length of a loop's axis. `magic` and `shift` divide a 31-bit number by it, by Granlund and
/// Montgomery's method.
struct AxisSize {
  int64 size;
  uint32 magic, shift;
};

/// Nested loops over several operands, outermost axis first. Strides count elements.
template <int Rank, int OperandCount>
struct Loop {
  struct Axis : AxisSize {
    int64 strides[OperandCount];
  };

  /// Adds each operand's offset at the given step of the loop. Defined in `loop.cuh`.
  template <class Index>
  void advance(Index (&offsets)[OperandCount], Index position) const;

  int64 count;
  Axis axes[Rank];
};

/// The arrays and scalars of a generated program.
template <int Count, int Scalars>
struct Operands {
  void* bases[Count];
  /// The stride between the lanes of a vector.
  int64 lane_steps[Count];
  uint64 scalars[Scalars];
};

template <int Count>
struct Operands<Count, 0> {
  void* bases[Count];
  int64 lane_steps[Count];
};

/// The first index that was out of range. Kernels write it to pinned host memory.
struct IndexFault {
  int64 index, size;
  const char* function;
  uint64 is_set;
};

/// Where a kernel reports an index that is out of range. The methods are defined in `fault.cuh`.
struct Faults {
  void report(int64 index, int64 size) const;
  /// The index counted from the start, or 0 if it had to be reported.
  int64 resolve(int64 index, int64 size) const;

  /// Set by the first thread to report, which alone writes the record.
  uint32* claim;
  volatile IndexFault* record;
  /// The name of the user's call, in host memory.
  const char* function;
};

}  // namespace plait::kernels
