// Stable sorts of rows. The host defines `Element`, the unsigned `Key` of its size, `Index` and the
// constants in capitals.
//
// Short rows go through a sorting network. Others take a radix pass for each byte of the key:
// within one block if the row fits a tile, and else by counting each tile's digits, scanning the
// counts into places, and moving.

enum Stage { short_rows, whole_row, count_digits, move_by_digit };

constexpr int TILE = THREADS * UNROLL;
constexpr int WARPS = THREADS / 32;
constexpr int DIGITS = 256;
static_assert(DIGITS == THREADS);

struct Arguments {
  const Element* elements;
  // Null in the first pass, when each element is at its own position.
  const Index* positions;
  Element* moved_elements;
  Index* moved_positions;
  // If it is set, the positions go here and nothing else is moved.
  int64* result;
  // [rows, digits, tiles]: counts, and then their running sums.
  Index* places;
  int64 rows, length, tiles;
  // The digit's lowest bit. For `whole_row`, the bits of a key; for `short_rows`, the logarithm of
  // the padded length.
  int64 shift;
  // All ones for a descending order.
  uint64 flipped;
};

// An unsigned integer that is ordered as x is sorted.
inline Key key_of(Element x, const Arguments& args) {
  constexpr Key top_bit = Key(1) << (8 * sizeof(Key) - 1);
  Key key = bitcast<Key>(x);
  if constexpr (Element(0.5) != 0) {
    key = x != x ? ~Key(0) : x < 0 ? top_bit - (key ^ top_bit) : key | top_bit;
  } else if constexpr (Element(-1) < Element(1)) {
    key ^= top_bit;
  }
  return key ^ Key(args.flipped);
}

// A bitonic network over rows padded to a power of two. Positions break ties.
inline void sort_short_rows(const Arguments& args) {
  __shared__ Key keys[TILE];
  __shared__ uint16 positions[TILE];
  const int padded = 1 << args.shift;
  const auto address = [&](int i) -> int64 {
    const int64 row = (int64(blockIdx.x) * TILE + i) >> args.shift;
    const int column = i & (padded - 1);
    return row < args.rows && column < args.length ? row * args.length + column : -1;
  };
  for (int i = threadIdx.x; i < TILE; i += THREADS) {
    keys[i] = address(i) >= 0 ? key_of(args.elements[address(i)], args) : ~Key(0);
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
    const int64 to = address(i);
    if (to < 0) continue;
    if (WITH_POSITIONS) {
      args.result[to] = positions[i];
    } else {
      args.moved_elements[to] = args.elements[to - (i & (padded - 1)) + positions[i]];
    }
  }
}

// The lanes whose digit is this one's.
inline uint32 peers_of(int digit) {
  uint32 peers = ~0U;
#pragma unroll
  for (int bit = 1; bit < DIGITS; bit *= 2) {
    asm volatile(
        "{ .reg .pred p; .reg .b32 set;\n"
        "and.b32 set, %1, %2; setp.ne.u32 p, set, 0; vote.sync.ballot.b32 set, p, 0xFFFFFFFF;\n"
        "@!p not.b32 set, set; and.b32 %0, %0, set; }"
        : "+r"(peers)
        : "r"(digit), "r"(bit));
  }
  return peers;
}

// One block's elements in a radix pass. Each warp has a contiguous piece.
struct Tile {
  // A tile in order of a digit.
  struct Ordered {
    Element elements[TILE];
    Index positions[WITH_POSITIONS ? TILE : 1];
  };
  // Where the elements of this thread's digit are in that order.
  struct Run {
    int start, count;
  };

  explicit Tile(const Arguments& arguments) : args(arguments) {
    const int64 row = blockIdx.x / uint32(args.tiles);
    const int64 number = blockIdx.x % uint32(args.tiles);
    row_start = row * args.length;
    start = number * TILE;
    count = min(int64(TILE), args.length - start);
    place = args.places + (row * DIGITS + threadIdx.x) * args.tiles + number;
    take(args.elements + row_start + start);
  }

  static int at(int i) { return (threadIdx.x / 32 * UNROLL + i) * 32 + threadIdx.x % 32; }
  int digit(Element x, int shift) const { return key_of(x, args) >> shift & (DIGITS - 1); }

  void take(const Element* from) {
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) elements[i] = at(i) < count ? from[at(i)] : Element();
  }

  // `position(i)` is that of this thread's ith element. Ends with a barrier.
  template <class Position>
  Run order(int shift, Ordered& ordered, const Position& position) const {
    __shared__ uint16 starts[WARPS][DIGITS];
    uint16* counts = starts[threadIdx.x / 32];
    for (int warp = 0; warp < WARPS; ++warp) starts[warp][threadIdx.x] = 0;
    __syncthreads();

    // Each has the digit in its low byte. The padding has the last digit, and so comes last.
    int ranks[UNROLL];
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      const int own = at(i) < count ? digit(elements[i], shift) : DIGITS - 1;
      const uint32 peers = peers_of(own);
      const int rank = counts[own] + __popc(peers & ((1U << threadIdx.x % 32) - 1));
      __syncwarp();
      if (peers >> threadIdx.x % 32 == 1) counts[own] = rank + 1;
      __syncwarp();
      ranks[i] = rank * DIGITS + own;
    }
    __syncthreads();

    int total = 0;
    for (int warp = 0; warp < WARPS; ++warp) total += starts[warp][threadIdx.x];
    const Run run{sum_before(total), threadIdx.x == DIGITS - 1 ? total - (TILE - count) : total};
    for (int warp = 0, next = run.start; warp < WARPS; ++warp) {
      const int in_warp = starts[warp][threadIdx.x];
      starts[warp][threadIdx.x] = next;
      next += in_warp;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      const int rank = counts[ranks[i] & (DIGITS - 1)] + (ranks[i] >> 8);
      ordered.elements[rank] = elements[i];
      if (WITH_POSITIONS && at(i) < count) ordered.positions[rank] = position(i);
    }
    __syncthreads();
    return run;
  }

  // Writes the ordered tile out, its ith element to `destination(i)` in the row.
  template <class Destination>
  void move(const Ordered& ordered, const Destination& destination) const {
#pragma unroll
    for (int step = 0; step < UNROLL; ++step) {
      const int i = step * THREADS + threadIdx.x;
      if (i >= count) break;
      const Index to = destination(i);
      if (WITH_POSITIONS && args.result != nullptr) {
        (args.result + row_start)[to] = ordered.positions[i];
      } else {
        (args.moved_elements + row_start)[to] = ordered.elements[i];
        if (WITH_POSITIONS) (args.moved_positions + row_start)[to] = ordered.positions[i];
      }
    }
  }

  const Arguments& args;
  int64 row_start, start;
  int count;
  // The entry of this thread's digit.
  Index* place;
  Element elements[UNROLL];
};

inline void sort_whole_row(const Arguments& args) {
  __shared__ Tile::Ordered ordered;
  Tile tile(args);
  Index positions[UNROLL];
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) positions[i] = Tile::at(i);
  for (int shift = 0; shift < args.shift; shift += 8) {
    if (shift > 0) {
      tile.take(ordered.elements);
#pragma unroll
      for (int i = 0; i < UNROLL * WITH_POSITIONS; ++i)
        positions[i] = ordered.positions[Tile::at(i)];
    }
    tile.order(shift, ordered, [&](int i) { return positions[i]; });
  }
  tile.move(ordered, [](int i) { return i; });
}

inline void count_tile(const Arguments& args) {
  __shared__ int counts[DIGITS];
  const Tile tile(args);
  counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    if (Tile::at(i) < tile.count) atomicAdd(&counts[tile.digit(tile.elements[i], args.shift)], 1);
  }
  __syncthreads();
  *tile.place = counts[threadIdx.x];
}

// Orders the tile in shared memory first, so that neighbouring threads write neighbouring places.
inline void move_tile(const Arguments& args) {
  __shared__ Tile::Ordered ordered;
  __shared__ Index offsets[DIGITS];
  const Tile tile(args);
  const Index end = *tile.place;
  const Tile::Run run = tile.order(args.shift, ordered, [&](int i) {
    const Index own = tile.start + Tile::at(i);
    return args.positions != nullptr ? args.positions[tile.row_start + own] : own;
  });
  offsets[threadIdx.x] = end - run.count - run.start;
  __syncthreads();
  tile.move(ordered,
            [&](int i) { return offsets[tile.digit(ordered.elements[i], args.shift)] + i; });
}

extern "C" __global__ void __launch_bounds__(THREADS, WITH_POSITIONS ? 3 : 4)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  if constexpr (STAGE == short_rows) sort_short_rows(args);
  if constexpr (STAGE == whole_row) sort_whole_row(args);
  if constexpr (STAGE == count_digits) count_tile(args);
  if constexpr (STAGE == move_by_digit) move_tile(args);
}
