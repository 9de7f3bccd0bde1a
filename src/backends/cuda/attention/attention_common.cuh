// What attention's forward and backward kernels share. The host defines `Mask`, `Result` and the
// constants in capitals. SIZE is the head size, padded.

#define INFINITE __int_as_float(0x7F800000)
constexpr float LOG2_E = 1.44269504F;

// Results with contiguous rows, as [batch, heads, rows, columns].
struct Results {
  Result* row(int batch, int head, int number) const {
    return data + line(batch, head, number) * columns;
  }
  int64 line(int batch, int head, int number) const {
    return batch * batch_step + head * head_step + number * row_step;
  }

  Result* data;
  // In rows.
  int64 batch_step, head_step, row_step;
  int64 columns;
};

struct Arguments {
  Matrices q, k, v, result, gradient;
  // Forward, the first is the result. Backward, they are the gradients of q, k and v.
  Results outputs[3];
  // Only its steps, which are those of `logarithms`.
  Results lines;
  const float* sinks;
  const Mask* mask;
  int64 mask_steps[4];
  const int64 *lengths, *query_starts, *key_starts;
  // The logarithm of each query's denominator.
  float* logarithms;
  int64 rows_in_part;
  // Backward: see `attention_gradient.cuh`.
  float *statistics, *query_sums;
  // Zeroed, or null if items are dealt in turn.
  int* counter;
  float scale;
  int causal, window;
  int sequences, heads, group;
  // The heads whose queries alternate in a tile's rows.
  int stacked;
  // See `Order`.
  int units, section, tiles, parts;
  int query_tiles;
  // Backward: the one tile of keys that a launch serves, or -1 for all.
  int only_tile;
};

struct Sequence {
  Sequence() = default;
  Sequence(const Arguments& args, int number) {
    batch = IS_PACKED ? 0 : number;
    first_query = IS_PACKED ? clamped(args.query_starts[number], 0, args.q.rows) : 0;
    first_key = IS_PACKED ? clamped(args.key_starts[number], 0, args.k.rows) : 0;
    queries = IS_PACKED
                  ? clamped(args.query_starts[number + 1], first_query, args.q.rows) - first_query
                  : args.q.rows;
    stored_keys = IS_PACKED
                      ? clamped(args.key_starts[number + 1], first_key, args.k.rows) - first_key
                      : args.k.rows;
    keys = args.lengths != nullptr ? clamped(args.lengths[number], 0, stored_keys) : stored_keys;
  }

  static int clamped(int64 x, int low, int high) { return max(int64(low), min(x, int64(high))); }

  // The keys that a query sees by its position.
  int end_key(const Arguments& args, int query) const {
    return args.causal ? min(keys, query + keys - queries + 1) : keys;
  }
  int begin_key(const Arguments& args, int query) const {
    return args.window > 0 ? max(0, end_key(args, query) - args.window) : 0;
  }
  // The queries that see a valid key.
  int begin_query(const Arguments& args, int key) const {
    return args.causal ? max(0, key + queries - keys) : 0;
  }
  int end_query(const Arguments& args, int key) const {
    return args.window > 0 ? min(queries, key + queries - keys + args.window) : queries;
  }

  int batch, first_query, queries, first_key, keys, stored_keys;
};

// Packed sequences number their tiles with a gap after each, so that any can be found without a
// sum.
struct PackedTiles {
  int first_of(int sequence) const {
    return int64(Sequence::clamped(starts[sequence], 0, tokens)) * rows_of_token / rows + sequence;
  }

  int sequence_of(int tile, int sequences) const {
    int found = 0;
    for (int step = 1 << (31 - __clz(sequences)); step > 0; step /= 2) {
      if (found + step < sequences && first_of(found + step) <= tile) found += step;
    }
    return found;
  }

  const int64* starts;
  int tokens, rows_of_token, rows;
};

// Which work an item is. A *unit* is one or more heads of a batch entry. A *section* of units
// shares the L2 cache, and within it the longest tiles go first.
struct Order {
  Order(const Arguments& args, uint32 item, bool from_last, const PackedTiles& packed) {
    part = item % args.parts;
    item /= args.parts;
    const uint32 first_unit = item / (args.section * args.tiles) * args.section;
    const uint32 units = min(args.section, args.units - int(first_unit));
    item -= first_unit * args.tiles;
    tile = from_last ? args.tiles - 1 - item / units : item / units;
    const uint32 in_batch = IS_PACKED ? args.units : args.units / args.sequences;
    unit = (first_unit + item % units) % in_batch;
    sequence = IS_PACKED ? packed.sequence_of(tile, args.sequences)
                         : (first_unit + item % units) / in_batch;
    if (IS_PACKED) tile = max(tile - packed.first_of(sequence), 0);
  }

  int sequence, unit, tile, part;
};

inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// With IS_PRESCALED, scores are scaled and masked, and their peak is subtracted exactly. Otherwise
// one multiply-add does all, and what it subtracts is prepared here.
inline float prepared(float peak) { return IS_PRESCALED ? peak : peak * LOG2_E; }
inline float exponential(float score, float prepared_peak, float scale) {
  return power_of_two(IS_PRESCALED ? (score - prepared_peak) * LOG2_E
                                   : fma(score, scale * LOG2_E, -prepared_peak));
}

inline float masked(float score, boolean keeps) { return decode(keeps) ? score : -INFINITE; }
template <class T>
inline float masked(float score, T bias) {
  return score + decode(bias);
}

inline float prescaled(const Arguments& args, const Sequence& sequence, float score, int head,
                       int query, int key) {
  if (!HAS_MASK || query >= sequence.queries || key >= sequence.keys) return score * args.scale;
  const int64* steps = args.mask_steps;
  return masked(
      score * args.scale,
      args.mask[sequence.batch * steps[0] + head * steps[1] + query * steps[2] + key * steps[3]]);
}

// Stores one of a thread's two rows of sums, times `scale`, unless `to` is null.
template <int Sums, class R>
inline void store_row(R* to, int columns, const float (&sums)[Sums], int half, float scale) {
  if constexpr (sizeof(R) == 2 && HAS_ROUND_SIZES) {
    // Neighbours trade pairs, so that four threads fill a sector of memory.
    const bool is_odd = threadIdx.x % 2;
#pragma unroll
    for (int i = 2 * half; i < Sums; i += 8) {
      const uint32 left = pack(R(), sums[i] * scale, sums[i + 1] * scale);
      const uint32 right = pack(R(), sums[i + 4] * scale, sums[i + 5] * scale);
      const uint32 traded = __shfl_xor_sync(~0U, is_odd ? left : right, 1);
      const int column = i / 8 * 16 + is_odd * 8 + (threadIdx.x & 2) * 2;
      if (to != nullptr && column < columns) {
        *reinterpret_cast<Vector<uint32, 2>*>(to + column) = {is_odd ? traded : left,
                                                              is_odd ? right : traded};
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < Sums; ++i) {
      if (i / 2 % 2 == half && to != nullptr && int(column_of_sum(i)) < columns)
        to[column_of_sum(i)] = encode<R>(sums[i] * scale);
    }
  }
}
