// The gradients of attention, in three stages over tiles of QUERIES queries of one head.
//
// `prepare` writes each tile's `statistics`, and zeroes its `query_sums`. In `accumulate`, a block
// owns KEYS keys and COLUMNS columns of their gradients, meets every tile that sees them, and adds
// its share to `query_sums`, which lie as teams hold them, in squares of 64 by 64. `finish` stores
// those.

enum Stage { prepare, accumulate, finish };

constexpr int KEYS = 64 * TEAMS;
constexpr int COLUMNS = SIZE < 128 ? SIZE : 128;
constexpr int SQUARE = 64 * 64;

struct alignas(16) Statistics {
  // Prepared for `exponential`; infinite for a query that does not exist or sees nothing.
  float logarithms[QUERIES];
  // The sum of the result times its gradient.
  float centres[QUERIES];
};

inline PackedTiles packed_queries(const Arguments& args) {
  return {args.query_starts, args.q.rows, 1, QUERIES};
}

// The tile of a block in `prepare` and `finish`.
struct QueryTile {
  explicit QueryTile(const Arguments& args) {
    int tile = blockIdx.x % args.query_tiles;
    head = blockIdx.x / args.query_tiles % args.heads;
    const int number = IS_PACKED ? packed_queries(args).sequence_of(tile, args.sequences)
                                 : blockIdx.x / args.query_tiles / args.heads;
    if (IS_PACKED) tile = max(tile - packed_queries(args).first_of(number), 0);
    const Sequence sequence(args, number);
    batch = sequence.batch;
    first = sequence.first_query + tile * QUERIES;
    count = sequence.queries - tile * QUERIES;
    sums =
        reinterpret_cast<Vector<float, 4>*>(args.query_sums + int64(blockIdx.x) * QUERIES * SIZE);
  }

  int batch, head, first, count;
  Vector<float, 4>* sums;
};

inline void prepare_tile(const Arguments& args) {
  using Chunk = Vector<Element, CHUNK>;
  const QueryTile tile(args);
  if (tile.count <= 0) return;
  Statistics& statistics = reinterpret_cast<Statistics*>(args.statistics)[blockIdx.x];
  float centres[QUERIES * 8 / THREADS] = {};
#pragma unroll
  for (int i = 0; i < QUERIES * 8 / THREADS; ++i) {
    const int query = tile.first + min(int(i * THREADS + threadIdx.x) / 8, tile.count - 1);
#pragma unroll
    for (int panel = 0; panel < SIZE; panel += PANEL_WIDTH) {
      const int column = panel + threadIdx.x % 8 * CHUNK;
      const int inside = min(column, args.result.columns - CHUNK);
      const Chunk a =
          *reinterpret_cast<const Chunk*>(args.result.row(tile.batch, tile.head, query) + inside);
      const Chunk b =
          *reinterpret_cast<const Chunk*>(args.gradient.row(tile.batch, tile.head, query) + inside);
      for (int k = 0; k < CHUNK; ++k)
        centres[i] += column == inside ? decode(a.lanes[k]) * decode(b.lanes[k]) : 0;
    }
  }
#pragma unroll
  for (int i = 0; i < QUERIES * 8 / THREADS; ++i) {
    for (int distance = 1; distance < 8; distance *= 2)
      centres[i] += __shfl_xor_sync(~0U, centres[i], distance);
    const int row = (i * THREADS + threadIdx.x) / 8;
    if (threadIdx.x % 8 != 0) continue;
    const float logarithm =
        row < tile.count ? args.logarithms[args.lines.line(tile.batch, tile.head, tile.first + row)]
                         : -INFINITE;
    statistics.logarithms[row] = logarithm == -INFINITE ? INFINITE : prepared(logarithm);
    statistics.centres[row] = row < tile.count ? centres[i] : 0;
  }
  for (int i = threadIdx.x; i < QUERIES * SIZE / 4; i += THREADS) tile.sums[i] = {};
}

inline void finish_tile(const Arguments& args) {
  const QueryTile tile(args);
  if (tile.count <= 0) return;
  const Results& results = args.outputs[0];
  for (int square = threadIdx.x / TEAM; square < QUERIES * SIZE / SQUARE;
       square += THREADS / TEAM) {
    float sums[32];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const Vector<float, 4> four = tile.sums[(square * 8 + i) * TEAM + threadIdx.x % TEAM];
      for (int k = 0; k < 4; ++k) sums[4 * i + k] = four.lanes[k];
    }
    const int column = square % (SIZE / 64) * 64;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = square / (SIZE / 64) * 64 + row_of_sum(2 * half);
      store_row(row < tile.count ? results.row(tile.batch, tile.head, tile.first + row) + column
                                 : nullptr,
                results.columns - column, sums, half, args.scale);
    }
  }
}

// A block's keys, and the tiles of queries that see them.
struct Item {
  explicit Item(const Arguments& args) {
    const Order order(args, blockIdx.x, false, {args.key_starts, args.k.rows, 1, KEYS});
    sequence = Sequence(args, order.sequence);
    kv_head = order.unit;
    first_key = order.tile * KEYS;
    first_column = SIZE > COLUMNS ? order.part * COLUMNS : 0;
    const int end = sequence.end_query(args, min(first_key + KEYS, sequence.keys) - 1);
    begin_tile = sequence.begin_query(args, first_key) / QUERIES;
    end_tile = first_key < sequence.keys ? (max(end, 0) + QUERIES - 1) / QUERIES : 0;
    first_slot = IS_PACKED ? packed_queries(args).first_of(order.sequence)
                           : sequence.batch * args.heads * args.query_tiles;
  }

  // Calls `visit(head, first query, slot)`, where the slot numbers the tile as `prepare` does.
  template <class Visit>
  void for_each_tile(const Arguments& args, const Visit& visit) const {
#pragma unroll 1
    for (int tile = end_tile - 1; tile >= begin_tile; --tile) {
#pragma unroll 1
      for (int head = kv_head * args.group; head < (kv_head + 1) * args.group; ++head) {
        visit(head, tile * QUERIES, first_slot + head * args.query_tiles + tile);
      }
    }
  }

  Sequence sequence;
  int kv_head, first_key, first_column, begin_tile, end_tile, first_slot;
};

struct Buffers {
  static constexpr int KEY_BYTES = KEYS * SIZE * sizeof(Element);
  static constexpr int SCORE_BYTES = KEYS * QUERIES * sizeof(Element);
  static constexpr int QUERY_BYTES = QUERIES * SIZE * sizeof(Element);
  static constexpr int STAGE_BYTES = 2 * QUERY_BYTES + 1024;

  Tile<KEYS> k() const { return {start}; }
  Tile<KEYS> v() const { return {start + KEY_BYTES}; }
  Tile<KEYS> scores(int which) const { return {start + 2 * KEY_BYTES + which * SCORE_BYTES}; }
  Tile<QUERIES> q() const { return {scores(2).address + queries.stage * STAGE_BYTES}; }
  Tile<QUERIES> gradient() const { return {q().address + QUERY_BYTES}; }
  uint32 statistics() const { return q().address + 2 * QUERY_BYTES; }

  uint32 start = launch_memory();
  Ring<1> keys{start + 2 * KEY_BYTES + 2 * SCORE_BYTES + STAGES * STAGE_BYTES};
  Ring<STAGES, true> queries{keys.barriers + keys.BYTES};
};

inline void produce(const Arguments& args, Producer& producer, Buffers buffers) {
  const Item item(args);
  const Sequence& sequence = item.sequence;
  if (item.begin_tile >= item.end_tile) return;
  {
    Filling filling(producer, buffers.keys);
    const int first = sequence.first_key + item.first_key, end = sequence.first_key + sequence.keys;
    filling.rows<SIZE>(buffers.k(), args.k, sequence.batch, item.kv_head, first, end);
    filling.rows<SIZE>(buffers.v(), args.v, sequence.batch, item.kv_head, first, end);
  }
  item.for_each_tile(args, [&](int head, int first_query, int slot) {
    Filling filling(producer, buffers.queries);
    const int first = sequence.first_query + first_query,
              end = sequence.first_query + sequence.queries;
    filling.rows<SIZE>(buffers.q(), args.q, sequence.batch, head, first, end);
    filling.rows<SIZE>(buffers.gradient(), args.gradient, sequence.batch, head, first, end);
    filling.bytes(buffers.statistics(), reinterpret_cast<Statistics*>(args.statistics) + slot,
                  sizeof(Statistics));
  });
}

inline void add_square(float* to, const float (&sums)[32]) {
  to += threadIdx.x % TEAM * 4;
#pragma unroll
  for (int i = 0; i < 32; i += 4) {
#if __CUDA_ARCH__ >= 900
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to + i * TEAM), "f"(sums[i]),
                 "f"(sums[i + 1]), "f"(sums[i + 2]), "f"(sums[i + 3]));
#else
    for (int k = 0; k < 4; ++k) atomicAdd(to + i * TEAM + k, sums[i + k]);
#endif
  }
}

// A team's 64 keys. Its products have keys as rows and queries as columns.
struct Team {
  Team(const Arguments& arguments, const Buffers& shared)
      : args(arguments), item(arguments), buffers(shared) {}

  int key(int half) const { return item.first_key + 64 * team + row_of_sum(2 * half); }

  void weigh(float (&scores)[QUERIES / 2], const Statistics& statistics, int head,
             int first_query) const {
    const Sequence& sequence = item.sequence;
#pragma unroll
    for (int i = 0; i < QUERIES / 2; ++i) {
      if (IS_PRESCALED)
        scores[i] = prescaled(args, sequence, scores[i], head, first_query + column_of_sum(i),
                              key(i / 2 % 2));
      scores[i] = exponential(scores[i], statistics.logarithms[column_of_sum(i)], args.scale);
    }
    const int first = item.first_key + 64 * team;
    if (first + 64 <= sequence.keys && sequence.begin_query(args, first + 63) <= first_query &&
        first_query + QUERIES <= sequence.end_query(args, first)) {
      return;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int begin = sequence.begin_query(args, key(half));
      const uint32 count =
          key(half) < sequence.keys ? max(sequence.end_query(args, key(half)) - begin, 0) : 0;
      const uint32 own = first_query - begin + column_of_sum(0);
#pragma unroll
      for (int i = 0; i < QUERIES / 2; ++i) {
        if (i / 2 % 2 == half && own + (i / 4 * 8 + i % 2) >= count) scores[i] = 0;
      }
    }
  }

  void meet(int head, int first_query, int slot) {
    float weights[QUERIES / 2], slopes[QUERIES / 2];
    uint32 weight_operand[QUERIES / STEP][4], slope_operand[QUERIES / STEP][4];
    const Statistics& statistics = *shared_pointer<Statistics>(buffers.statistics());
    buffers.queries.wait_until_full();
    multiply<SIZE>(weights, buffers.k().from(64 * team), buffers.q(), false);
    multiply<SIZE>(slopes, buffers.v().from(64 * team), buffers.gradient(), false);
    finish_products<1>(weights);
    weigh(weights, statistics, head, first_query);
    finish_products<0>(slopes);
#pragma unroll
    for (int i = 0; i < QUERIES / 2; ++i)
      slopes[i] = weights[i] * (slopes[i] - statistics.centres[column_of_sum(i)]);
    make_operand(weight_operand, weights);
    make_operand(slope_operand, slopes);
    multiply<true>(value_sums, weight_operand, buffers.gradient().from(0, item.first_column), true);
    // The other team may still be reading the tile of the step before.
    const Tile<KEYS> shared_slopes = buffers.scores(turn ^= 1);
    store_operand(shared_slopes.from(64 * team), slope_operand);
    publish_tiles();
    meet_teams();
    constexpr int squares = QUERIES * COLUMNS / SQUARE / TEAMS;
#pragma unroll
    for (int i = 0; i < squares; ++i) {
      const int row = (team * squares + i) / (COLUMNS / 64) * 64;
      const int column = item.first_column + (team * squares + i) % (COLUMNS / 64) * 64;
      float sums[32];
      multiply<KEYS, true, true>(sums, shared_slopes.from(0, row), buffers.k().from(0, column),
                                 false);
      if (i == 0)
        multiply<true>(key_sums, slope_operand, buffers.q().from(0, item.first_column), true);
      if (i == 0) {
        finish_products<1>(sums);
      } else {
        finish_products<0>(sums);
      }

      add_square(args.query_sums + (int64(slot) * QUERIES + row) * SIZE + column * 64, sums);
    }
    finish_products<0>(key_sums);
    pin(value_sums);
    buffers.queries.release();
  }

  void store(const Results& results, const float (&sums)[COLUMNS / 2], float scale) const {
    const Sequence& sequence = item.sequence;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Result* row = results.row(sequence.batch, item.kv_head, sequence.first_key + key(half)) +
                    item.first_column;
      store_row(key(half) < sequence.stored_keys ? row : nullptr,
                results.columns - item.first_column, sums, half, scale);
    }
  }

  const Arguments& args;
  const Item item;
  Buffers buffers;
  const int team = team_number();
  int turn = 0;
  float key_sums[COLUMNS / 2] = {}, value_sums[COLUMNS / 2] = {};
};

inline void consume(const Arguments& args, const Buffers& buffers) {
  Team team(args, buffers);
  if (team.item.begin_tile < team.item.end_tile) buffers.keys.wait_until_full();
  team.item.for_each_tile(
      args, [&](int head, int first_query, int slot) { team.meet(head, first_query, slot); });
  team.store(args.outputs[1], team.key_sums, args.scale);
  team.store(args.outputs[2], team.value_sums, 1);
}

extern "C" __global__ void __launch_bounds__(STAGE == accumulate ? BLOCK_THREADS : THREADS,
                                             STAGE == accumulate ? 1 : 4)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  if constexpr (STAGE == prepare) prepare_tile(args);
  if constexpr (STAGE == finish) finish_tile(args);
  if constexpr (STAGE == accumulate) {
    if (args.only_tile >= 0 && Item(args).first_key != args.only_tile * KEYS) return;
    const Buffers buffers;
    if (threadIdx.x == 0) buffers.keys.initialize(), buffers.queries.initialize();
    __syncthreads();
    run_roles([&](Producer& producer) { produce(args, producer, buffers); },
              [&] { consume(args, buffers); });
  }
}
