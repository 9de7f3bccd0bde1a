// How `decode.cuh` divides its work. A *row* is a pair of a query and a head of one GQA group. A
// cluster of blocks takes a tile of rows. A *slice* is the warps of a block that share tiles of
// keys, each for 8 of the rows. The slices of a cluster are its *parts*, which take the tiles in
// turn.
//
// `Config` is that of `decode.cuh`.

#pragma once

#include "backends/cuda/attention/decode_tile.cuh"
#include "backends/cuda/attention/result_row.cuh"

namespace plait::kernels {

// Decodes the number of a block. From the fastest, it runs over the blocks of a cluster, splits,
// tiles of rows, heads of K and V, and sequences.
template <class Config>
struct DecodeCoordinate {
  static constexpr int ROWS = Config::ROW_WARPS * decode_warp_rows;
  static constexpr int SLICE_THREADS = 32 * Config::ROW_WARPS;
  static constexpr int PARTS = Config::CLUSTER_SIZE * Config::SLICES;
  // The keys between one tile of a part and its next.
  static constexpr int KEY_STEP = PARTS * decode_tile_keys;
  static constexpr int SLICE_BYTES = decode_slice_bytes(
      Config::STAGES, DecodeTile<Config>::KEY_BYTES, Config::ROW_WARPS, Config::VALUE_DIM);

  DecodeCoordinate(const AttentionParams& params, uint32 number) {
    const auto take = [&](uint32 count) {
      const uint32 digit = number % count;
      number /= count;
      return digit;
    };
    rank = take(Config::CLUSTER_SIZE);
    // Every instruction before the first load adds to a short kernel's time.
    if (params.splits > 1) split = take(params.splits);
    if (params.tiles > 1) tile = take(params.tiles);
    kv_head = take(Config::KV_HEADS);
    sequence = number;
    warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  }

  int slice() const { return warp / Config::ROW_WARPS; }
  int part() const { return rank * Config::SLICES + slice(); }
  // The first of this warp's rows in the tile.
  int warp_row() const { return warp % Config::ROW_WARPS * decode_warp_rows; }

  int rank, split = 0, tile = 0, kv_head, sequence;
  uint32 warp;
};

// A tile of rows, and the keys of its split that any of them sees.
template <class Config>
struct DecodeWork {
  DecodeWork(const AttentionParams& all, const DecodeCoordinate<Config>& coordinate,
             const Sequence<Config>& own, int first)
      : params(all), at(coordinate), sequence(own), first_row(first) {
    rows = min(at.ROWS, sequence.queries * Config::GROUP_SIZE - first_row);
    begin_key = sequence.begin_key(params, query_of(0));
    end_key = sequence.end_key(params, query_of(rows - 1));
    // Tiles start where pages do. Rows that see nothing need no page.
    first_key = begin_key & -decode_tile_keys;
    if (end_key <= begin_key) end_key = 0;
    if (params.splits > 1) {
      const int unit = params.splits * decode_tile_keys;
      const int keys = (max(end_key - first_key, 0) + unit - 1) / unit * decode_tile_keys;
      first_key += at.split * keys;
      end_key = min(end_key, first_key + keys);
    }
  }

  int query_of(int row) const { return uint32(first_row + row) / Config::GROUP_SIZE; }
  // A row past the last one repeats it.
  ResultRow<Config> result_row(int row) const {
    row = min(row, rows - 1);
    const int query = query_of(row);
    return {params, sequence, (at.kv_head - query) * Config::GROUP_SIZE + first_row + row, query,
            at.split};
  }

  const AttentionParams& params;
  const DecodeCoordinate<Config>& at;
  const Sequence<Config>& sequence;
  int first_row, rows, first_key, begin_key, end_key;
};

}  // namespace plait::kernels
