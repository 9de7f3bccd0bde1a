// Stable sorts of rows of keys. The generator defines `Key`, `Index` and the constants in capitals.
//
// Rows that fit a tile are sorted in shared memory. Longer ones take a radix pass for each byte of
// the key: one kernel counts each tile's digits, a scan turns those into places, and another kernel
// moves.

enum Stage { whole_rows, count_digits, move_by_digit };

constexpr int TILE = THREADS * UNROLL;
constexpr int WARPS = THREADS / 32;
constexpr int DIGITS = 256;
static_assert(DIGITS == THREADS);

struct Arguments {
  const Key* keys;
  // Null in the first pass, when each key is at its own position.
  const Index* positions;
  // Null in the last pass, which writes `result` instead.
  Key* moved_keys;
  Index* moved_positions;
  int64* result;
  // [rows, digits, tiles]: counts, and then their running sums.
  Index* places;
  int64 rows, length, tiles;
  // The digit's lowest bit; for `whole_rows`, the logarithm of the padded length.
  int64 shift;
};

// A bitonic network over rows padded to a power of two. Positions break ties.
inline void sort_whole_rows(const Arguments& args) {
  __shared__ Key keys[TILE];
  __shared__ uint16 positions[TILE];
  const int padded = 1 << args.shift;
  const auto address = [&](int i) -> int64 {
    const int64 row = (int64(blockIdx.x) * TILE + i) >> args.shift;
    const int column = i & (padded - 1);
    return row < args.rows && column < args.length ? row * args.length + column : -1;
  };
  for (int i = threadIdx.x; i < TILE; i += THREADS) {
    keys[i] = address(i) >= 0 ? args.keys[address(i)] : ~Key(0);
    positions[i] = i & (padded - 1);
  }
  for (int run = 2; run <= padded; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < TILE / 2; pair += THREADS) {
        const int low = 2 * pair - (pair & (gap - 1));
        const int high = gap == run / 2 ? low ^ (run - 1) : low + gap;
        const Key a = keys[low], b = keys[high];
        const uint16 p = positions[low], q = positions[high];
        if (a < b || (a == b && p < q)) continue;
        keys[low] = b, keys[high] = a;
        positions[low] = q, positions[high] = p;
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < TILE; i += THREADS) {
    if (address(i) >= 0) args.result[address(i)] = positions[i];
  }
}

// One block's keys in a radix pass. Each warp has a contiguous piece.
struct Tile {
  explicit Tile(const Arguments& args) : shift(args.shift) {
    const int64 row = blockIdx.x / uint32(args.tiles);
    const int64 number = blockIdx.x % uint32(args.tiles);
    row_start = row * args.length;
    start = number * TILE;
    count = min(int64(TILE), args.length - start);
    place = args.places + (row * DIGITS + threadIdx.x) * args.tiles + number;
#pragma unroll
    for (int i = 0; i < UNROLL; ++i)
      keys[i] = at(i) < count ? args.keys[row_start + start + at(i)] : ~Key(0);
  }

  static int at(int i) { return (threadIdx.x / 32 * UNROLL + i) * 32 + threadIdx.x % 32; }
  int digit(Key key) const { return key >> shift & (DIGITS - 1); }

  int shift;
  int64 row_start, start;
  int count;
  // The entry of this thread's digit.
  Index* place;
  Key keys[UNROLL];
};

inline void count_tile(const Arguments& args) {
  __shared__ int counts[DIGITS];
  const Tile tile(args);
  counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    if (Tile::at(i) < tile.count) atomicAdd(&counts[tile.digit(tile.keys[i])], 1);
  }
  __syncthreads();
  *tile.place = counts[threadIdx.x];
}

// The lanes whose digit is this one's.
inline uint32 peers_of(int digit) {
  uint32 peers = ~0U;
#pragma unroll
  for (int bit = 1; bit < DIGITS; bit *= 2) {
    const uint32 set = __ballot_sync(~0U, digit & bit);
    peers &= digit & bit ? set : ~set;
  }
  return peers;
}

// The sum of `own` over the threads before this one.
inline int sum_before(int own) {
  __shared__ int warp_totals[WARPS];
  int through = own;
  for (int distance = 1; distance < 32; distance *= 2) {
    const int earlier = __shfl_up_sync(~0U, through, distance);
    if (threadIdx.x % 32 >= distance) through += earlier;
  }
  if (threadIdx.x % 32 == 31) warp_totals[threadIdx.x / 32] = through;
  __syncthreads();
  for (int warp = 0; warp < threadIdx.x / 32; ++warp) through += warp_totals[warp];
  return through - own;
}

// Orders the tile in shared memory first, so that neighbouring threads write neighbouring places.
inline void move_tile(const Arguments& args) {
  __shared__ uint16 starts[WARPS][DIGITS];
  __shared__ Index offsets[DIGITS];
  __shared__ Key keys[TILE];
  __shared__ Index positions[TILE];
  const Tile tile(args);
  uint16* counts = starts[threadIdx.x / 32];
  for (int warp = 0; warp < WARPS; ++warp) starts[warp][threadIdx.x] = 0;
  __syncthreads();

  int ranks[UNROLL];
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    const int digit = tile.digit(tile.keys[i]);
    const uint32 peers = peers_of(digit);
    ranks[i] = counts[digit] + __popc(peers & ((1U << threadIdx.x % 32) - 1));
    __syncwarp();
    if (peers >> threadIdx.x % 32 == 1) counts[digit] = ranks[i] + 1;
    __syncwarp();
  }
  __syncthreads();

  int total = 0;
  for (int warp = 0; warp < WARPS; ++warp) total += starts[warp][threadIdx.x];
  int start = sum_before(total);
  // The padding has the last digit and comes last, and was not counted.
  const int counted = threadIdx.x == DIGITS - 1 ? total - (TILE - tile.count) : total;
  offsets[threadIdx.x] = *tile.place - counted - start;
  for (int warp = 0; warp < WARPS; ++warp) {
    const int count = starts[warp][threadIdx.x];
    starts[warp][threadIdx.x] = start;
    start += count;
  }
  __syncthreads();

#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    if (Tile::at(i) >= tile.count) continue;
    const int rank = counts[tile.digit(tile.keys[i])] + ranks[i];
    const int64 own = tile.start + Tile::at(i);
    keys[rank] = tile.keys[i];
    positions[rank] = args.positions != nullptr ? args.positions[tile.row_start + own] : own;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < tile.count; i += THREADS) {
    const int64 to = tile.row_start + offsets[tile.digit(keys[i])] + i;
    if (args.moved_keys == nullptr) {
      args.result[to] = positions[i];
    } else {
      args.moved_keys[to] = keys[i];
      args.moved_positions[to] = positions[i];
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  if constexpr (STAGE == whole_rows) sort_whole_rows(args);
  if constexpr (STAGE == count_digits) count_tile(args);
  if constexpr (STAGE == move_by_digit) move_tile(args);
}
