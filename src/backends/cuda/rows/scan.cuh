// Inclusive prefix scans of rows in one pass over memory: a deterministic variant of Merrill and
// Garland's decoupled look-back.
//
// A block totals one tile and publishes the total. It then scans the tile that is `lag` earlier,
// which is still in the L2 cache. That needs the totals of the earlier tiles in its group of
// THREADS tiles, and of the earlier groups. They have usually been published by then, so blocks
// seldom wait. Totals are combined in fixed trees, so results repeat exactly. Since a block does
// wait for earlier ones, blocks must start in order.
//
// Config has:
//   LANES, UNROLL             a thread takes UNROLL vectors of LANES elements.
//   SHORT_ROWS                whether each thread scans a whole row instead.
//   Total, identity, combine  from `KernelSpec::with_total`.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/rows/scan_params.hpp"

namespace plait::kernels {

template <class Config>
struct ScanKernel : DefaultLaunchBounds {
  using Total = typename Config::Total;
  static constexpr int LANES = Config::LANES;
  static constexpr int UNROLL = Config::UNROLL;
  static constexpr int SHORT_ROWS = Config::SHORT_ROWS;
  static constexpr int MIN_BLOCKS = sizeof(Total) == 4 ? 5 : 4;
  using Params = ScanParams<Total>;

  static Total identity() { return Config::identity(); }
  static Total combine(Total a, Total b) { return Config::combine(a, b); }

  static constexpr int WARPS = THREADS / 32;
  static constexpr int TILE = THREADS * UNROLL * LANES;
  // Each word of a slot has a flag and 32 bits of the total, so it needs no fence.
  static constexpr int WORDS = sizeof(Total) / 4;

  static void publish(volatile uint64* slots, int64 slot, Total total) {
    const auto words = bitcast<Vector<uint32, WORDS>>(total);
    for (int i = 0; i < WORDS; ++i) slots[slot * WORDS + i] = 1ULL << 32 | words.lanes[i];
  }

  static Total await(volatile uint64* slots, int64 slot) {
    Vector<uint32, WORDS> words;
    for (int i = 0; i < WORDS; ++i) {
      uint64 word = slots[slot * WORDS + i];
      for (; word == 0; word = slots[slot * WORDS + i]) __nanosleep(100);
      words.lanes[i] = uint32(word);
    }
    return bitcast<Total>(words);
  }

  static Total scan_warp(Total x) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const Total earlier = __shfl_up_sync(~0U, x, distance);
      if (threadIdx.x % 32 >= distance) x = combine(earlier, x);
    }
    return x;
  }

  // Given each warp's total in its last lane, returns the total of the earlier warps, and sets
  // `all` to the block's.
  static Total across_warps(Total own, Total& all, Total (&shared)[WARPS]) {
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

  // The total over all the block's threads.
  static Total across_block(Total own, Total (&shared)[WARPS]) {
    Total all;
    across_warps(scan_warp(own), all, shared);
    return all;
  }

  struct Tile {
    // Tiles are numbered through all rows. One with a number out of range is empty.
    Tile(const Params& given, int64 number) : params(given) {
      const bool exists = number >= 0 && number < params.rows * params.tiles;
      const int64 row = uint32(number) / uint32(params.tiles);
      in_row = uint32(number) % uint32(params.tiles);
      origin = row * params.length + int64(in_row) * TILE;
      count = exists ? min(int64(TILE), params.length - int64(in_row) * TILE) : 0;
      slots = row * (params.tiles + params.tiles / THREADS);
    }

    // Each warp takes a contiguous piece, a vector for each thread at a time.
    static int at(int i) {
      return ((threadIdx.x / 32 * UNROLL + i) * 32 + threadIdx.x % 32) * LANES;
    }

    void read(Vector<Total, LANES> (&values)[UNROLL]) const {
#pragma unroll
      for (int i = 0; i < UNROLL; ++i) {
        for (int lane = 0; lane < LANES; ++lane) values[i].lanes[lane] = identity();
        if (at(i) < count) load<packed>(values[i], params.input + origin, at(i), 1);
      }
    }

    Total await_in_group() const {
      return await(params.slots, slots + in_row / THREADS * THREADS + threadIdx.x);
    }
    int64 group_slot(int group) const { return slots + params.tiles + group; }

    // This thread's share of the totals before the tile. It waits for the tile's own too, since the
    // output may be the input.
    Total share_of_earlier() const {
      Total share = threadIdx.x <= in_row % THREADS ? await_in_group() : identity();
      if (threadIdx.x == in_row % THREADS) share = identity();
      for (int group = threadIdx.x; group < in_row / THREADS; group += THREADS) {
        share = combine(share, await(params.slots, group_slot(group)));
      }
      return share;
    }

    const Params& params;
    int64 origin, slots;
    int in_row, count;
  };

  static void publish_totals(const Params& params, BlockIndex block) {
    __shared__ Total shared[2][WARPS];
    if (const Tile tile(params, block.x); tile.count > 0) {
      Vector<Total, LANES> values[UNROLL];
      tile.read(values);
      Total own = identity();
#pragma unroll
      for (int i = 0; i < UNROLL * LANES; ++i)
        own = combine(own, values[i / LANES].lanes[i % LANES]);
      own = across_block(own, shared[0]);
      if (threadIdx.x == 0) publish(params.slots, tile.slots + tile.in_row, own);
    }
    if (const Tile last(params, block.x - params.lag / 2);
        last.count > 0 && last.in_row % THREADS == THREADS - 1) {
      const Total group = across_block(last.await_in_group(), shared[1]);
      if (threadIdx.x == 0) publish(params.slots, last.group_slot(last.in_row / THREADS), group);
    }
  }

  // A streaming store leaves the L2 cache first, so the tiles that are yet to be scanned stay in
  // it.
  template <class V>
  static void store_streaming(Total* to, const V& values) {
    if constexpr (sizeof(V) == 16) {
      __stcs(reinterpret_cast<uint4*>(to), bitcast<uint4>(values));
    } else {
      __stcs(to, values.lanes[0]);
    }
  }

  // Rows of a few elements get a thread each.
  static void scan_short_row(const Params& params, BlockIndex block) {
    const int64 row = int64(block.x) * THREADS + threadIdx.x;
    if (row >= params.rows) return;
    Total total = identity();
    for (int64 at = row * params.length; at < (row + 1) * params.length; ++at) {
      params.output[at] = total = combine(total, params.input[at]);
    }
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    if (SHORT_ROWS) return scan_short_row(params, block);
    __shared__ Total shared[2][WARPS];
    const Tile tile(params, block.x - params.lag);
    Vector<Total, LANES> values[UNROLL];
    tile.read(values);
    if (params.tiles > 1) publish_totals(params, block);
    if (tile.count == 0) return;
    const Total share = params.tiles > 1 ? tile.share_of_earlier() : identity();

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
    if (params.tiles > 1) carry = combine(across_block(share, shared[1]), carry);
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      for (int lane = 0; lane < LANES; ++lane)
        values[i].lanes[lane] = combine(carry, values[i].lanes[lane]);
      if (Tile::at(i) < tile.count)
        store_streaming(params.output + tile.origin + Tile::at(i), values[i]);
    }
  }
};

}  // namespace plait::kernels
