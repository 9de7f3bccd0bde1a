// Attention for a few queries over many keys, as in decoding, where the work is to read the cache.
// It is Flash-Decoding in one launch: warps stream small tiles of keys through rings of their own,
// with no barrier among them until they merge their results (`decode_merge.cuh`). It also serves
// heads that are too wide for `forward.cuh`. `decode_work.cuh` has the words used here.
//
// `Config` has what `scores.cuh` lists, and:
//   Element, Result      the types of Q and of the result
//   Key, Value           the types of K and V, which Element holds exactly
//   HEAD_DIM, VALUE_DIM  the head dimensions of K and of V, padded to multiples of 32
//   VALUES_ARE_KEYS      whether V is the first columns of K, as in multi-head latent attention
//   ROW_WARPS, SLICES    the warps in a slice, and the slices in a block
//   IS_PADDED            whether the rows of Q, K or V are shorter than that
//   KV_HEADS, GROUP_SIZE the heads of K and V, and the heads of Q for each of them
//   STAGES               the tiles in a slice's ring, at least two
//   CLUSTER_SIZE, BLOCKS_PER_SM

#pragma once

#include "backends/cuda/attention/decode_merge.cuh"
#include "backends/cuda/mma/barriers.cuh"
#include "backends/cuda/mma/cp_async.cuh"

namespace plait::kernels {

// The page table's entries for a part's next 32 tiles, one in each lane.
template <class Config>
class PagePrefetcher {
  static constexpr uint32 STEP = DecodeCoordinate<Config>::KEY_STEP;

 public:
  PagePrefetcher(const AttentionParams& params, int sequence, int first_key)
      : params_(params), sequence_(sequence) {
    fetch(first_key);
  }

  // The whole warp asks for the same valid key.
  int page_of(int key) {
    if (!Config::IS_PAGED) return 0;
    if (const uint32 gap = key - first_key_; gap >= 32 * STEP || gap % STEP != 0) fetch(key);
    return checked_page<Config>(params_, __shfl_sync(~0U, entry_, (key - first_key_) / STEP));
  }

 private:
  void fetch(int first_key) {
    first_key_ = first_key;
    entry_ = page_entry<Config>(
        params_, sequence_, min(first_key + int(threadIdx.x % 32 * STEP), params_.most_keys - 1));
  }

  const AttentionParams& params_;
  int sequence_, first_key_;
  typename Config::PageNumber entry_;
};

// A warp's online softmax over its 8 rows. Of a tile's scores a thread has two keys, 8 apart, in
// two neighbouring rows: accumulator i is in its row i % 2.
template <class Config>
class DecodeWarp {
  using Element = typename Config::Element;
  using Tile = DecodeTile<Config>;
  using QueryTerms = Vector<ElementPair<Element>, 2>;
  static constexpr int HEAD_DIM = Config::HEAD_DIM, VALUE_DIM = Config::VALUE_DIM;
  // A query that is too long for registers is read from L1 for each tile.
  static constexpr bool HOLDS_QUERY = HEAD_DIM * sizeof(Element) / 16 + VALUE_DIM / 4 <= 200;

 public:
  explicit DecodeWarp(const DecodeWork<Config>& work) : work_(work) {
    const AttentionParams& params = work.params;
    const Sequence<Config>& sequence = work.sequence;
    const int kv_head = work.at.kv_head;
    const ResultRow<Config> own = work.result_row(work.at.warp_row() + threadIdx.x % 32 / 4);
    query_ = params.q.row<Element>(sequence.batch, own.head, sequence.first_query + own.query);
#pragma unroll
    for (int i = 0; i < HEAD_DIM / 16 * HOLDS_QUERY; ++i) held_query_[i] = load_query(16 * i);
    score_scale_ = score_scale<Config>(params, kv_head);
    value_scale_ = value_scale<Config>(params, kv_head);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const ResultRow<Config> result = work.result_row(row(i));
      rows_[i] = {result.head, result.query, sequence.begin_key(params, result.query),
                  min(sequence.end_key(params, result.query), work.end_key),
                  work.at.part() == 0 ? result.sink() : -infinity()};
    }
  }

  void add(Tile tile, int first_key) {
    float scores[4], dropouts[4];
    tile.multiply_keys(scores, [&](int column) {
      return HOLDS_QUERY ? held_query_[column / 16] : load_query(column);
    });
    bool raises_max = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Row& own = rows_[i % 2];
      const int key = first_key + threadIdx.x % 32 / 4 + i / 2 * 8;
      const Score score = final_score(work_.params, work_.sequence, scores[i] * score_scale_,
                                      own.head, own.query, key);
      scores[i] = key >= own.begin_key && key < own.end_key ? score.value : -infinity();
      dropouts[i] = score.dropout;
      raises_max |= scores[i] > own.max;
    }
    if (__any_sync(~0U, raises_max)) raise_max(scores);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float weight = rebasing_factor(scores[i], rows_[i % 2].max);
      rows_[i % 2].sum += weight;
      scores[i] = weight * dropouts[i];
    }
    tile.add_values(acc_, scores);
  }

  // Writes this warp's rows among those of its slice.
  void store(PartialRow<Config>* partials) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      SoftmaxStatistics statistics{rows_[i].max, rows_[i].sum};
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2)
        statistics.sum += __shfl_xor_sync(~0U, statistics.sum, distance);
      const float scale = add_sink(statistics, rows_[i].sink) * value_scale_;
      PartialRow<Config>& partial = partials[row(i)];
      if (threadIdx.x % 32 < 4) partial.statistics = statistics;
#pragma unroll
      for (int j = i; j < VALUE_DIM / 4; j += 2)
        partial.values[j / 4 * 16 + Tile::value_column(j % 4)] = acc_[j / 4][j % 4] * scale;
    }
  }

 private:
  struct Row {
    int head, query, begin_key, end_key;
    // The sum covers only this thread's keys until `store`.
    float sink, max = -infinity(), sum = 0;
  };

  int row(int i) const { return work_.at.warp_row() + threadIdx.x % 4 * 2 + i; }

  QueryTerms load_query(int first_column) const {
    QueryTerms terms;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int first = first_column + Tile::query_column(2 * i);
      const int second = first_column + Tile::query_column(2 * i + 1);
      const auto exists = [&](int column) {
        return !Config::IS_PADDED || column < work_.params.q.columns;
      };
      if constexpr (IS_SAME<Element, float>) {
        terms.lanes[i] = {exists(first) ? query_[first] : 0, exists(second) ? query_[second] : 0};
      } else {
        terms.lanes[i] = {exists(first) ? *reinterpret_cast<const uint32*>(query_ + first) : 0};
      }
    }
    return terms;
  }

  // The row max soon stops growing, so this is rare.
  void raise_max(const float (&scores)[4]) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float new_max = fmaxf(rows_[i].max, fmaxf(scores[i], scores[i + 2]));
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2)
        new_max = fmaxf(new_max, __shfl_xor_sync(~0U, new_max, distance));
      const float correction = rebasing_factor(rows_[i].max, new_max);
      rows_[i].max = new_max;
      rows_[i].sum *= correction;
#pragma unroll
      for (int j = i; j < VALUE_DIM / 4; j += 2) acc_[j / 4][j % 4] *= correction;
    }
  }

  const DecodeWork<Config>& work_;
  const Element* query_;
  QueryTerms held_query_[HEAD_DIM / 16];
  float score_scale_, value_scale_;
  Row rows_[2];
  float acc_[VALUE_DIM / 16][4] = {};
};

template <class Config>
class AttentionDecodeKernel {
  using At = DecodeCoordinate<Config>;
  using Work = DecodeWork<Config>;
  using Tile = DecodeTile<Config>;

 public:
  using Params = AttentionArguments<Config::SCORE_WORDS>;
  static constexpr int THREADS = Config::SLICES * At::SLICE_THREADS;
  static constexpr int MIN_BLOCKS = Config::BLOCKS_PER_SM;

  static void run(const Params& arguments, BlockIndex block, uint8* shared) {
    const AttentionParams& params = arguments.params;
    const At at(params, block.x);
    wait_for_earlier_kernels();
    // Most often the keys start at 0, so the page table need not wait for the length.
    PagePrefetcher<Config> pages(params, at.sequence, at.part() * decode_tile_keys);
    const Sequence<Config> sequence(params, at.sequence);
    if (params.lengths != nullptr && threadIdx.x == THREADS - 1 && at.kv_head + at.rank == 0)
      check_sequence<Config>(params, at.sequence);
    const int rows =
        sequence.queries <= params.most_decoded_queries ? sequence.queries * Config::GROUP_SIZE : 0;
    // The host does not know how many queries a packed sequence has, so a block may get more tiles.
#pragma unroll 1
    for (int first = at.tile * At::ROWS; first < rows; first += params.tiles * At::ROWS) {
      const Work work(params, at, sequence, first);
      attend(work, pages, shared + at.slice() * At::SLICE_BYTES);
      wait_for_writers();
      DecodeMerge<Config>(work, shared).run();
      wait_for_readers();
      if (!Config::IS_VARLEN) break;
    }
  }

 private:
  static void sync_slice(const At& at) {
    if constexpr (Config::ROW_WARPS == 1) {
      __syncwarp();
    } else {
      named_barrier_sync(1 + at.slice(), At::SLICE_THREADS);
    }
  }

  // Only shared memory is published, for which newer compilers have a much cheaper fence.
  static void wait_for_writers() {
#if __CUDACC_VER_MAJOR__ >= 13
    if constexpr (Config::CLUSTER_SIZE > 1) {
      asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
      return relaxed_cluster_sync();
    }
#endif
    cluster_sync<Config::CLUSTER_SIZE>();
  }

  // Keeps a block's partial results until all have read them.
  static void wait_for_readers() {
    if constexpr (Config::CLUSTER_SIZE > 1) {
      relaxed_cluster_sync();
    } else if constexpr (Config::IS_VARLEN) {
      __syncthreads();
    }
  }

  // The slice starts to copy a tile's rows of K or V, with zeros for keys that no row sees.
  template <class Stored, int Columns>
  static void copy(uint32 to, const GlobalTensor& from, const Work& work, int page, int first_key) {
    constexpr int chunks = Columns / CHUNK<Stored>, least = At::SLICE_THREADS / decode_tile_keys;
    constexpr int whole_lines = chunks < 8 ? 4 : 8,
                  across = least > whole_lines ? least : whole_lines;
    const int own_row = threadIdx.x % At::SLICE_THREADS / across, own_chunk = threadIdx.x % across;
    const Stored* source =
        work.sequence.template key_row<Stored>(from, page, work.at.kv_head, first_key + own_row) +
        own_chunk * CHUNK<Stored>;
    to += own_row * Tile::ROW_BYTES + own_chunk * 16;
#pragma unroll
    for (int row = 0; row < decode_tile_keys; row += At::SLICE_THREADS / across) {
      const int key = first_key + own_row + row;
#pragma unroll
      for (int chunk = 0; chunk < chunks; chunk += across) {
        if (chunk + across > chunks && chunk + own_chunk >= chunks) continue;
        cp_async(to + row * Tile::ROW_BYTES + chunk * 16,
                 source + row * from.row_stride + chunk * CHUNK<Stored>,
                 key >= work.begin_key && key < work.end_key &&
                     (!Config::IS_PADDED || (chunk + own_chunk) * CHUNK<Stored> < from.columns));
      }
    }
  }

  // Starts to load a tile if the keys reach it. Either way it commits one group of copies.
  static void load(uint32 tile, const Work& work, PagePrefetcher<Config>& pages, int key) {
    if (key < work.end_key) {
      const int page = pages.page_of(key);
      copy<typename Config::Key, Config::HEAD_DIM>(tile, work.params.k, work, page, key);
      if constexpr (!Config::VALUES_ARE_KEYS) {
        copy<typename Config::Value, Config::VALUE_DIM>(tile + Tile::V_OFFSET, work.params.v, work,
                                                        page, key);
      }
    }
    cp_async_commit();
  }

  // The slice goes through its part of the keys, and leaves its partial results in `ring`.
  static void attend(const Work& work, PagePrefetcher<Config>& pages, uint8* ring) {
    constexpr int ahead = Config::STAGES - 1;
    const uint32 start = __cvta_generic_to_shared(ring), last = start + ahead * Tile::BYTES;
    const int first_key = work.first_key + work.at.part() * decode_tile_keys;
#pragma unroll 1
    for (int i = 0; i < ahead; ++i)
      load(start + i * Tile::BYTES, work, pages, first_key + i * At::KEY_STEP);
    DecodeWarp<Config> warp(work);
    uint32 tile = start, emptied = last;
#pragma unroll 1
    for (int key = first_key; key < work.end_key; key += At::KEY_STEP) {
      cp_async_wait<ahead - 1, false>();
      sync_slice(work.at);
      load(emptied, work, pages, key + ahead * At::KEY_STEP);
      if (work.at.warp_row() < work.rows) warp.add({tile}, key);
      emptied = tile;
      tile = tile == last ? start : tile + Tile::BYTES;
    }
    sync_slice(work.at);
    warp.store(reinterpret_cast<PartialRow<Config>*>(ring));
  }
};

}  // namespace plait::kernels
