// Scans rows in one pass over memory. The generator defines `Total`, `identity`, `combine` and the
// constants in capitals.
//
// A block scans one tile of a row and publishes its total. The total before a tile is then that of
// the earlier tiles of its group, and of the earlier groups. Both are combined in a fixed tree, so
// results repeat exactly, and no tile waits for more than two others in turn.

struct Arguments {
  const Total* input;
  Total* output;
  int64 rows, length, tiles;
  // Zeroed. For each row, a slot for each tile and then for each group.
  volatile uint64* slots;
};

constexpr int WARPS = THREADS / 32;
constexpr int TILE = THREADS * UNROLL * LANES;
// Each word of a slot has a flag and 32 bits of the total, so it needs no fence.
constexpr int WORDS = sizeof(Total) / 4;

inline void publish(volatile uint64* slots, int64 slot, Total total) {
  const auto words = bitcast<Vector<uint32, WORDS>>(total);
  for (int i = 0; i < WORDS; ++i) slots[slot * WORDS + i] = 1ULL << 32 | words.lanes[i];
}

inline Total await(volatile uint64* slots, int64 slot) {
  Vector<uint32, WORDS> words;
  for (int i = 0; i < WORDS; ++i) {
    uint64 word = slots[slot * WORDS + i];
    for (; word == 0; word = slots[slot * WORDS + i]) __nanosleep(100);
    words.lanes[i] = uint32(word);
  }
  return bitcast<Total>(words);
}

inline Total scan_warp(Total x) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const Total earlier = __shfl_up_sync(~0U, x, distance);
    if (threadIdx.x % 32 >= distance) x = combine(earlier, x);
  }
  return x;
}

// For each warp's own total, gives that of the warps before it, and sets that of all.
inline Total across_warps(Total own, Total& all, Total (&shared)[WARPS]) {
  if (threadIdx.x % 32 == 31) shared[threadIdx.x / 32] = own;
  __syncthreads();
  Total before = identity();
  all = identity();
#pragma unroll
  for (int warp = 0; warp < WARPS; ++warp) {
    if (warp == threadIdx.x / 32) before = all;
    all = combine(all, shared[warp]);
  }
  return before;
}

inline Total total_before(const Arguments& args, int64 row, int64 tile, Total own) {
  __shared__ Total shared[2][WARPS];
  const int64 tile_slots = row * (args.tiles + args.tiles / THREADS);
  const int64 group_slots = tile_slots + args.tiles;
  const int64 group = tile / THREADS;
  const int place = tile % THREADS;
  if (threadIdx.x == 0) publish(args.slots, tile_slots + tile, own);

  Total in_group;
  const Total neighbour = threadIdx.x < place
                              ? await(args.slots, tile_slots + group * THREADS + threadIdx.x)
                              : identity();
  across_warps(scan_warp(neighbour), in_group, shared[0]);
  if (threadIdx.x == 0 && place == THREADS - 1)
    publish(args.slots, group_slots + group, combine(in_group, own));

  Total groups = identity();
  for (int64 i = threadIdx.x; i < group; i += THREADS)
    groups = combine(groups, await(args.slots, group_slots + i));
  across_warps(scan_warp(groups), groups, shared[1]);
  return combine(groups, in_group);
}

// Rows of a few elements get a thread each.
inline void scan_short_row(const Arguments& args) {
  const int64 row = int64(blockIdx.x) * THREADS + threadIdx.x;
  if (row >= args.rows) return;
  Total total = identity();
  for (int64 at = row * args.length; at < (row + 1) * args.length; ++at) {
    args.output[at] = total = combine(total, args.input[at]);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  if (SHORT_ROWS) return scan_short_row(args);
  __shared__ Total shared[WARPS];
  const int64 row = blockIdx.x / uint32(args.tiles);
  const int64 tile = blockIdx.x % uint32(args.tiles);
  const int64 origin = row * args.length + tile * TILE;
  const int count = min(int64(TILE), args.length - tile * TILE);
  // Each warp takes a contiguous piece, a vector for each thread at a time.
  const int first = (threadIdx.x / 32 * 32 * UNROLL + threadIdx.x % 32) * LANES;

  Vector<Total, LANES> values[UNROLL];
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    const int at = first + i * 32 * LANES;
    for (int lane = 0; lane < LANES; ++lane) values[i].lanes[lane] = identity();
    if (at < count) load<packed>(values[i], args.input + origin, at, 1);
  }
  Total carry = identity();
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    Total(&lanes)[LANES] = values[i].lanes;
    for (int lane = 1; lane < LANES; ++lane) lanes[lane] = combine(lanes[lane - 1], lanes[lane]);
    const Total through = combine(carry, scan_warp(lanes[LANES - 1]));
    const Total earlier = __shfl_up_sync(~0U, through, 1);
    for (int lane = 0; lane < LANES; ++lane)
      lanes[lane] = combine(threadIdx.x % 32 == 0 ? carry : earlier, lanes[lane]);
    carry = __shfl_sync(~0U, through, 31);
  }
  Total total;
  carry = across_warps(carry, total, shared);
  if (args.tiles > 1) carry = combine(total_before(args, row, tile, total), carry);
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    const int at = first + i * 32 * LANES;
    for (int lane = 0; lane < LANES; ++lane)
      values[i].lanes[lane] = combine(carry, values[i].lanes[lane]);
    if (at < count) store<packed>(values[i], args.output + origin, at, 1);
  }
}
