// Where a sequence lies in Q, K and V, and which keys each of its queries sees.
//
// `Config` has:
//   IS_VARLEN   whether sequences of different lengths are packed into one batch entry
//   IS_PAGED    whether keys and values lie in pages, as in PagedAttention (Kwon et al., 2023)
//   MASKS_KEYS  whether there is a padding mask, which is the same for all heads and queries
//   Length, Start, PageNumber  the integer types of the lengths, the starts and the page table

#pragma once

#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/codegen/fault.cuh"
#include "backends/cuda/codegen/prelude.cuh"

namespace plait::kernels {

// So many keys, from a multiple of this on, are always in one page.
constexpr int SMALLEST_PAGE = decode_tile_keys;

inline int clamped(int64 x, int low, int high) { return max(int64(low), min(x, int64(high))); }

template <class Config>
inline int64 start_of(const void* starts, int sequence) {
  return static_cast<const typename Config::Start*>(starts)[sequence];
}

template <class Config>
inline int64 length_of(const AttentionParams& params, int sequence) {
  return static_cast<const typename Config::Length*>(params.lengths)[sequence];
}

// What the page table has for a key below `most_keys`. Past the sequence's length it is anything.
template <class Config>
inline typename Config::PageNumber page_entry(const AttentionParams& params, int sequence,
                                              int key) {
  if (!Config::IS_PAGED) return 0;
  const PageTable& table = params.page_table;
  return static_cast<const typename Config::PageNumber*>(
      table
          .data)[sequence * table.sequence_stride + (key >> table.page_shift) * table.entry_stride];
}

// The page that an entry names, or 0 if it had to be reported.
template <class Config>
inline int checked_page(const AttentionParams& params, int64 entry) {
  if (!Config::IS_PAGED || uint64(entry) < uint64(params.page_table.pages)) return entry;
  params.page_faults.report(entry, params.page_table.pages);
  return 0;
}

// Reports a sequence's length, and beside pages its queries' start, if it is out of range.
template <class Config>
inline void check_sequence(const AttentionParams& params, int number) {
  const int64 length = length_of<Config>(params, number);
  if (length < 0 || length > params.most_keys)
    params.length_faults.report(length, params.most_keys);
  if constexpr (Config::IS_PAGED && Config::IS_VARLEN) {
    const int64 begin = start_of<Config>(params.query_starts, number);
    const int64 end = start_of<Config>(params.query_starts, number + 1);
    if (end < begin || (number == 0 && begin != 0) ||
        (number == params.sequences - 1 && end != params.q.rows)) {
      params.start_faults.report(0, 0);
    }
  }
}

template <class Config>
struct Sequence {
  Sequence() = default;
  Sequence(const AttentionParams& params, int which) : number(which) {
    constexpr bool varlen = Config::IS_VARLEN, packs_keys = varlen && !Config::IS_PAGED;
    const auto query_start = [&](int i, int least) {
      return clamped(start_of<Config>(params.query_starts, i), least, params.q.rows);
    };
    const auto key_start = [&](int i, int least) {
      return clamped(start_of<Config>(params.key_starts, i), least, params.most_keys);
    };
    batch = varlen ? 0 : number;
    first_query = varlen ? query_start(number, 0) : 0;
    first_key = packs_keys ? key_start(number, 0) : 0;
    queries = varlen ? query_start(number + 1, first_query) - first_query : params.q.rows;
    stored_keys = packs_keys ? key_start(number + 1, first_key) - first_key : params.most_keys;
    keys = Config::IS_PAGED || params.lengths != nullptr
               ? clamped(length_of<Config>(params, number), 0, stored_keys)
               : stored_keys;
    if constexpr (Config::MASKS_KEYS) {
      span = params.key_spans != nullptr ? params.key_spans[number] : KeySpan{0, keys, 1};
      span.end = min(span.end, keys);
    }
  }

  // The keys that neither the length nor a padding mask rules out.
  int begin() const { return Config::MASKS_KEYS ? span.begin : 0; }
  int end() const { return Config::MASKS_KEYS ? span.end : keys; }
  bool has_key(int key) const { return (!Config::MASKS_KEYS || key >= begin()) && key < end(); }
  bool needs_mask() const { return !Config::MASKS_KEYS || span.needs_mask != 0; }

  // The key that a query lines up with. The last query is aligned with the last key.
  int position(int query) const { return query + keys - queries; }

  // The keys that a query sees under the causal mask and the sliding window.
  int end_key(const AttentionParams& params, int query) const {
    return params.causal ? min(end(), position(query) + params.ahead + 1) : end();
  }
  int begin_key(const AttentionParams& params, int query) const {
    return params.window > 0 ? max(begin(), position(query) + params.ahead + 1 - params.window)
                             : begin();
  }
  // The queries that see a valid key.
  int begin_query(const AttentionParams& params, int key) const {
    return params.causal ? max(0, key - position(params.ahead)) : 0;
  }
  int end_query(const AttentionParams& params, int key) const {
    return params.window > 0 ? min(queries, key - position(params.ahead) + params.window) : queries;
  }

  // A key's row in K or V. `page` counts only if they are paged.
  template <class Stored>
  const Stored* key_row(const GlobalTensor& x, int page, int kv_head, int key) const {
    return Config::IS_PAGED ? x.row<Stored>(page, kv_head, key & (x.rows - 1))
                            : x.row<Stored>(batch, kv_head, first_key + key);
  }

  int number, batch, first_query, queries, first_key;
  // Only the first `keys` of the `stored_keys` are valid, as in a cache that is partly filled.
  int keys, stored_keys;
  KeySpan span;
};

}  // namespace plait::kernels
