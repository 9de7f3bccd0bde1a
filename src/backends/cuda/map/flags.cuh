// Counts or locates the set flags of one tile in each block. The host defines `Index` and the
// constants in capitals.

constexpr int TILE = THREADS * 16;

struct Arguments {
  const uint8* flags;
  // For each tile its count, or, to locate, the running sum of those.
  int64* counts;
  int64* coordinates;
  // Over the flags' shape, with an operand for each coordinate.
  Loop<RANK, RANK> loop;
};

// A bit for each of this thread's 16 flags.
inline uint32 own_flags(const Arguments& args) {
  const int64 first = int64(blockIdx.x) * TILE + threadIdx.x * 16;
  uint32 bits = 0;
  if (first + 16 <= args.loop.count && uint64(args.flags) % 16 == 0) {
    const auto words = *reinterpret_cast<const Vector<uint32, 4>*>(args.flags + first);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32 word = words.lanes[i];
      const uint32 top_bits = (((word & 0x7F7F7F7F) + 0x7F7F7F7F) | word) & 0x80808080;
      bits |= top_bits * 0x00204081 >> 28 << 4 * i;  // The product gathers them at its top.
    }
  } else {
    for (int i = 0; i < 16 && first + i < args.loop.count; ++i)
      bits |= (args.flags[first + i] != 0) << i;
  }
  return bits;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  uint32 bits = own_flags(args);
  const int64 before = LOCATES && blockIdx.x > 0 ? args.counts[blockIdx.x - 1] : 0;
  const int count = LOCATES ? args.counts[blockIdx.x] - before : 0;
  int rank = sum_before(__popc(bits));
  if constexpr (LOCATES) {
    // The positions are gathered first, so that neighbouring threads write neighbouring rows.
    __shared__ uint16 positions[TILE];
    for (; bits != 0; bits &= bits - 1) positions[rank++] = threadIdx.x * 16 + __ffs(bits) - 1;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += THREADS) {
      Index found[RANK] = {};
      args.loop.advance(found, Index(blockIdx.x) * TILE + positions[i]);
      int64* row = args.coordinates + (before + i) * RANK;
      if constexpr (RANK == 2) {
        *reinterpret_cast<Vector<int64, 2>*>(row) = {found[0], found[RANK - 1]};
      } else {
        for (int axis = 0; axis < RANK; ++axis) row[axis] = found[axis];
      }
    }
  } else if (threadIdx.x == THREADS - 1) {
    args.counts[blockIdx.x] = rank + __popc(bits);
  }
}
