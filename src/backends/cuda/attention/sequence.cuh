// Where a sequence lies in Q and K, and which keys each of its queries sees.
//
// `Config` has IS_VARLEN: whether sequences of different lengths are packed into one batch entry.

#pragma once

#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/codegen/prelude.cuh"

namespace plait::kernels {

inline int clamped(int64 x, int low, int high) { return max(int64(low), min(x, int64(high))); }

template <class Config>
struct Sequence {
  Sequence() = default;
  Sequence(const AttentionParams& params, int number) {
    constexpr bool varlen = Config::IS_VARLEN;
    batch = varlen ? 0 : number;
    first_query = varlen ? clamped(params.query_starts[number], 0, params.q.rows) : 0;
    first_key = varlen ? clamped(params.key_starts[number], 0, params.k.rows) : 0;
    queries =
        varlen ? clamped(params.query_starts[number + 1], first_query, params.q.rows) - first_query
               : params.q.rows;
    stored_keys = varlen
                      ? clamped(params.key_starts[number + 1], first_key, params.k.rows) - first_key
                      : params.k.rows;
    keys =
        params.lengths != nullptr ? clamped(params.lengths[number], 0, stored_keys) : stored_keys;
  }

  // The keys that a query sees under the causal mask and the sliding window. The last query is
  // aligned with the last key.
  int end_key(const AttentionParams& params, int query) const {
    return params.causal ? min(keys, query + keys - queries + 1) : keys;
  }
  int begin_key(const AttentionParams& params, int query) const {
    return params.window > 0 ? max(0, end_key(params, query) - params.window) : 0;
  }
  // The queries that see a valid key.
  int begin_query(const AttentionParams& params, int key) const {
    return params.causal ? max(0, key + queries - keys) : 0;
  }
  int end_query(const AttentionParams& params, int key) const {
    return params.window > 0 ? min(queries, key + queries - keys + params.window) : queries;
  }

  int batch, first_query, queries, first_key;
  // Only the first `keys` of the `stored_keys` are valid, as in a cache that is partly filled.
  int keys, stored_keys;
};

}  // namespace plait::kernels
