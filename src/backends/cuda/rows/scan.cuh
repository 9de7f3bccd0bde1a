// Scans rows in one pass over memory. The generator defines `Total`, `identity`, `combine` and the
// constants in capitals.
//
// A block totals one tile and publishes that, then scans the tile that is `lag` earlier, which is
// still in the L2 cache. By then the totals before it are known, so no block waits: they are those
// of the earlier tiles of its group, and of the earlier groups. All are combined in fixed trees, so
// results repeat exactly.

struct Arguments {
  const Total* input;
  Total* output;
  int64 rows, length, tiles, lag;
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

// The totals of all the block's threads.
inline Total across_block(Total own, Total (&shared)[WARPS]) {
  Total all;
  across_warps(scan_warp(own), all, shared);
  return all;
}

struct Tile {
  // Counted through all rows. It need not exist.
  Tile(const Arguments& arguments, int64 number) : args(arguments) {
    const bool exists = number >= 0 && number < args.rows * args.tiles;
    const int64 row = uint32(number) / uint32(args.tiles);
    in_row = uint32(number) % uint32(args.tiles);
    origin = row * args.length + int64(in_row) * TILE;
    count = exists ? min(int64(TILE), args.length - int64(in_row) * TILE) : 0;
    slots = row * (args.tiles + args.tiles / THREADS);
  }

  // Each warp takes a contiguous piece, a vector for each thread at a time.
  static int at(int i) { return ((threadIdx.x / 32 * UNROLL + i) * 32 + threadIdx.x % 32) * LANES; }

  void read(Vector<Total, LANES> (&values)[UNROLL]) const {
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      for (int lane = 0; lane < LANES; ++lane) values[i].lanes[lane] = identity();
      if (at(i) < count) load<packed>(values[i], args.input + origin, at(i), 1);
    }
  }

  Total await_in_group() const {
    return await(args.slots, slots + in_row / THREADS * THREADS + threadIdx.x);
  }
  int64 group_slot(int group) const { return slots + args.tiles + group; }

  // This thread's share of the totals before the tile. It waits for the tile's own too, since the
  // output may be the input.
  Total share_of_earlier() const {
    Total share = threadIdx.x <= in_row % THREADS ? await_in_group() : identity();
    if (threadIdx.x == in_row % THREADS) share = identity();
    for (int group = threadIdx.x; group < in_row / THREADS; group += THREADS) {
      share = combine(share, await(args.slots, group_slot(group)));
    }
    return share;
  }

  const Arguments& args;
  int64 origin, slots;
  int in_row, count;
};

inline void publish_totals(const Arguments& args) {
  __shared__ Total shared[2][WARPS];
  if (const Tile tile(args, blockIdx.x); tile.count > 0) {
    Vector<Total, LANES> values[UNROLL];
    tile.read(values);
    Total own = identity();
#pragma unroll
    for (int i = 0; i < UNROLL * LANES; ++i) own = combine(own, values[i / LANES].lanes[i % LANES]);
    own = across_block(own, shared[0]);
    if (threadIdx.x == 0) publish(args.slots, tile.slots + tile.in_row, own);
  }
  if (const Tile last(args, blockIdx.x - args.lag / 2);
      last.count > 0 && last.in_row % THREADS == THREADS - 1) {
    const Total group = across_block(last.await_in_group(), shared[1]);
    if (threadIdx.x == 0) publish(args.slots, last.group_slot(last.in_row / THREADS), group);
  }
}

// Marks what it writes to leave the L2 cache first, so that the tiles yet to be scanned stay.
template <class V>
inline void store_passing(Total* to, const V& values) {
  if constexpr (sizeof(V) == 16) {
    __stcs(reinterpret_cast<uint4*>(to), bitcast<uint4>(values));
  } else {
    __stcs(to, values.lanes[0]);
  }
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

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Total) == 4 ? 5 : 4)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  if (SHORT_ROWS) return scan_short_row(args);
  __shared__ Total shared[2][WARPS];
  const Tile tile(args, blockIdx.x - args.lag);
  Vector<Total, LANES> values[UNROLL];
  tile.read(values);
  if (args.tiles > 1) publish_totals(args);
  if (tile.count == 0) return;
  const Total share = args.tiles > 1 ? tile.share_of_earlier() : identity();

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
  carry = across_warps(carry, total, shared[0]);
  if (args.tiles > 1) carry = combine(across_block(share, shared[1]), carry);
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    for (int lane = 0; lane < LANES; ++lane)
      values[i].lanes[lane] = combine(carry, values[i].lanes[lane]);
    if (Tile::at(i) < tile.count) store_passing(args.output + tile.origin + Tile::at(i), values[i]);
  }
}
