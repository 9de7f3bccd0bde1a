// Stable sorts of rows. Short rows take a bitonic sort. Others take a least-significant-digit radix
// sort with one pass for each byte of the key. A row that fits in a tile stays in one block. For a
// longer one, a pass is a histogram of each tile, a prefix sum of the histograms, and a scatter.
//
// Config has:
//   STAGE           a `SortStage`.
//   Element, Key    the type that is sorted, and the unsigned integer of its size.
//   Index           the type of a position in a row.
//   UNROLL          the elements that a thread takes.
//   WITH_POSITIONS  whether the result is the positions, as for `argsort`.

#pragma once

#include "backends/cuda/codegen/block_sum.cuh"
#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/rows/sort_params.hpp"

namespace plait::kernels {

template <class Config>
struct SortKernel : DefaultLaunchBounds {
  using Element = typename Config::Element;
  using Key = typename Config::Key;
  using Index = typename Config::Index;
  static constexpr int UNROLL = Config::UNROLL;
  static constexpr int WITH_POSITIONS = Config::WITH_POSITIONS;
  static constexpr auto STAGE = SortStage(Config::STAGE);
  static constexpr int MIN_BLOCKS = WITH_POSITIONS ? 3 : 4;
  using Params = SortParams<Element, Index>;

  static constexpr int TILE = THREADS * UNROLL;
  static constexpr int WARPS = THREADS / 32;
  static constexpr int DIGITS = 1 << radix_bits;
  static_assert(DIGITS == THREADS);

  // The radix key of x: an unsigned integer whose ascending order is the order that is wanted.
  static Key key_of(Element x, const Params& params) {
    constexpr Key top_bit = Key(1) << (8 * sizeof(Key) - 1);
    Key key = bitcast<Key>(x);
    if constexpr (Element(0.5) != 0) {
      key = x != x ? ~Key(0) : x < 0 ? top_bit - (key ^ top_bit) : key | top_bit;
    } else if constexpr (Element(-1) < Element(1)) {
      key ^= top_bit;
    }
    return key ^ Key(params.flipped);
  }

  // With a thread for each element, counting the keys that come before its own takes less time than
  // the barriers of a bitonic sort. `keys` has the padded rows.
  static void sort_by_counting(const Params& params, const Key* keys) {
    const int row = threadIdx.x >> params.shift, column = threadIdx.x - (row << params.shift);
    const int length = params.length;
    __syncthreads();
    if (row >= params.rows || column >= length) return;
    const Key own = keys[threadIdx.x];
    int rank = 0;
#pragma unroll 8
    for (int i = 0; i < length; ++i) {
      const Key other = keys[(row << params.shift) + i];
      rank += i < column ? other <= own : other < own;
    }
    if (WITH_POSITIONS) {
      params.result[row * length + rank] = column;
    } else {
      params.moved_elements[row * length + rank] = params.elements[row * length + column];
    }
  }

  // A bitonic sort of rows padded to a power of two. Positions break ties.
  static void sort_short_rows(const Params& params, BlockIndex block) {
    __shared__ Key keys[TILE];
    __shared__ uint16 positions[TILE];
    const int padded = 1 << params.shift;
    const auto address = [&](int i) -> int64 {
      const int64 row = (int64(block.x) * TILE + i) >> params.shift;
      const int column = i & (padded - 1);
      return row < params.rows && column < params.length ? row * params.length + column : -1;
    };
    for (int i = threadIdx.x; i < TILE; i += THREADS) {
      keys[i] = address(i) >= 0 ? key_of(params.elements[address(i)], params) : ~Key(0);
      positions[i] = i & (padded - 1);
    }
    if (params.rows << params.shift <= THREADS) return sort_by_counting(params, keys);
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
        params.result[to] = positions[i];
      } else {
        params.moved_elements[to] = params.elements[to - (i & (padded - 1)) + positions[i]];
      }
    }
  }

  // The lanes of the warp that have the same digit as this one, found by a ballot for each bit.
  static uint32 peers_of(int digit) {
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

    Tile(const Params& given, BlockIndex block) : params(given) {
      const int64 row = block.x / uint32(params.tiles);
      const int64 number = block.x % uint32(params.tiles);
      row_start = row * params.length;
      start = number * TILE;
      count = min(int64(TILE), params.length - start);
      histogram_entry = params.histograms + (row * DIGITS + threadIdx.x) * params.tiles + number;
      take(params.elements + row_start + start);
    }

    static int at(int i) { return (threadIdx.x / 32 * UNROLL + i) * 32 + threadIdx.x % 32; }
    int digit(Element x, int shift) const { return key_of(x, params) >> shift & (DIGITS - 1); }

    void take(const Element* from) {
#pragma unroll
      for (int i = 0; i < UNROLL; ++i) elements[i] = at(i) < count ? from[at(i)] : Element();
    }

    // Ranks the tile by one digit and stores it in `ordered`, stably. `position(i)` gives the
    // position of
    // this thread's ith element. It ends with a barrier.
    template <class Position>
    Run order(int shift, Ordered& ordered, const Position& position) const {
      __shared__ uint16 starts[WARPS][DIGITS];
      uint16* counts = starts[threadIdx.x / 32];
      for (int warp = 0; warp < WARPS; ++warp) starts[warp][threadIdx.x] = 0;
      __syncthreads();

      // A rank keeps the digit in its low byte. The padding has the last digit, and so comes last.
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
      const Run run{sum_before<THREADS>(total),
                    threadIdx.x == DIGITS - 1 ? total - (TILE - count) : total};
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
        if (WITH_POSITIONS && params.result != nullptr) {
          (params.result + row_start)[to] = ordered.positions[i];
        } else {
          (params.moved_elements + row_start)[to] = ordered.elements[i];
          if (WITH_POSITIONS) (params.moved_positions + row_start)[to] = ordered.positions[i];
        }
      }
    }

    const Params& params;
    int64 row_start, start;
    int count;
    // The entry of this thread's digit.
    Index* histogram_entry;
    Element elements[UNROLL];
  };

  static void sort_whole_row(const Params& params, BlockIndex block) {
    __shared__ typename Tile::Ordered ordered;
    Tile tile(params, block);
    Index positions[UNROLL];
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) positions[i] = Tile::at(i);
    for (int shift = 0; shift < params.shift; shift += radix_bits) {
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

  static void count_tile(const Params& params, BlockIndex block) {
    __shared__ int counts[DIGITS];
    const Tile tile(params, block);
    counts[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      if (Tile::at(i) < tile.count)
        atomicAdd(&counts[tile.digit(tile.elements[i], params.shift)], 1);
    }
    __syncthreads();
    *tile.histogram_entry = counts[threadIdx.x];
  }

  // Orders the tile in shared memory first, so that neighbouring threads write neighbouring places.
  static void move_tile(const Params& params, BlockIndex block) {
    __shared__ typename Tile::Ordered ordered;
    __shared__ Index offsets[DIGITS];
    const Tile tile(params, block);
    const Index end = *tile.histogram_entry;
    const typename Tile::Run run = tile.order(params.shift, ordered, [&](int i) {
      const Index own = tile.start + Tile::at(i);
      return params.positions != nullptr ? params.positions[tile.row_start + own] : own;
    });
    offsets[threadIdx.x] = end - run.count - run.start;
    __syncthreads();
    tile.move(ordered,
              [&](int i) { return offsets[tile.digit(ordered.elements[i], params.shift)] + i; });
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    if constexpr (STAGE == SortStage::bitonic) sort_short_rows(params, block);
    if constexpr (STAGE == SortStage::block_radix) sort_whole_row(params, block);
    if constexpr (STAGE == SortStage::count_digits) count_tile(params, block);
    if constexpr (STAGE == SortStage::move_by_digit) move_tile(params, block);
  }
};

}  // namespace plait::kernels
