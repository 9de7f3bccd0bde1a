// The order of attention's work tiles, after FlashAttention-3's schedulers: heads are taken a few
// at a time so that their K and V stay in L2, and the longest tiles go first.
//
// `Config` has IS_VARLEN and Start.

#pragma once

#include "backends/cuda/attention/sequence.cuh"

namespace plait::kernels {

// Numbers the tiles of variable-length sequences. One spare number after each sequence lets its
// first tile be computed from its first token alone, with no prefix sum over the tile counts.
template <class Config>
struct VarlenTiles {
  int first_of(int sequence) const {
    const int64 first = clamped(start_of<Config>(starts, sequence), 0, tokens);
    return first * rows_per_token / tile_rows + sequence;
  }

  // A binary search.
  int sequence_of(int tile, int sequences) const {
    int found = 0;
    for (int step = 1 << (31 - __clz(sequences)); step > 0; step /= 2) {
      if (found + step < sequences && first_of(found + step) <= tile) found += step;
    }
    return found;
  }

  const void* starts;
  int tokens, rows_per_token, tile_rows;
};

// Decodes the number of a work tile. A *head group* is the query heads of one batch entry that a
// work tile covers, and a *section* is the head groups that share L2. From the fastest, the number
// runs over splits, the head groups of a section, tiles, and sections.
template <class Config>
struct TileCoordinate {
  // Under a causal mask the last tile of queries is the longest, and the first tile of keys.
  TileCoordinate(const AttentionParams& params, uint32 number, bool last_tile_first,
                 const VarlenTiles<Config>& varlen) {
    split = number % params.splits;
    number /= params.splits;
    const uint32 first = number / (params.section * params.tiles) * params.section;
    const uint32 in_section = min(params.section, params.head_groups - int(first));
    number -= first * params.tiles;
    tile = last_tile_first ? params.tiles - 1 - number / in_section : number / in_section;
    const uint32 in_batch =
        Config::IS_VARLEN ? params.head_groups : params.head_groups / params.sequences;
    head_group = (first + number % in_section) % in_batch;
    sequence = Config::IS_VARLEN ? varlen.sequence_of(tile, params.sequences)
                                 : (first + number % in_section) / in_batch;
    if (Config::IS_VARLEN) tile = max(tile - varlen.first_of(sequence), 0);
  }

  int sequence, head_group, tile, split;
};

}  // namespace plait::kernels
