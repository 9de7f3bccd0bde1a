// Attention with an online softmax. Blocks stay resident and take one item after another: ROWS
// queries against their keys, KEYS at a step.

constexpr int ROWS = 64 * TEAMS;

inline int stacked(const Arguments& args) { return IS_STACKED ? args.stacked : 1; }

struct Item {
  Item() = default;
  Item(const Arguments& args, int number) {
    const Order order(args, number, true, {args.query_starts, args.q.rows, stacked(args), ROWS});
    sequence = Sequence(args, order.sequence);
    head = order.unit * stacked(args);
    first_row = order.tile * ROWS;
    rows = min(ROWS, sequence.queries * stacked(args) - first_row);
    part = order.part;
    first_key = sequence.begin_key(args, first_row / stacked(args));
    const int keys = sequence.end_key(args, (first_row + rows - 1) / stacked(args)) - first_key;
    const int all_steps = (max(keys, 0) + KEYS - 1) / KEYS;
    const int share = (all_steps + args.parts - 1) / args.parts;
    first_key += part * share * KEYS;
    steps = min(share, all_steps - part * share);
  }

  Sequence sequence;
  int head, first_row, part, first_key, steps;
  // None ends the work.
  int rows;
};

struct Buffers {
  static constexpr int QUERY_BYTES = ROWS * SIZE * sizeof(Element);
  static constexpr int KEY_BYTES = KEYS * SIZE * sizeof(Element);

  Tile<ROWS> q() const { return {start + queries.stage * QUERY_BYTES}; }
  Tile<KEYS> k() const { return {start + QUERY_STAGES * QUERY_BYTES + keys.stage * KEY_BYTES}; }
  Tile<KEYS> v() const {
    return {start + QUERY_STAGES * QUERY_BYTES + (STAGES + values.stage) * KEY_BYTES};
  }
  Item& item() const { return shared_pointer<Item>(values.barriers + values.BYTES)[queries.stage]; }

  uint32 start = launch_memory();
  Ring<QUERY_STAGES, true> queries{start + QUERY_STAGES * QUERY_BYTES + 2 * STAGES * KEY_BYTES};
  Ring<STAGES> keys{queries.barriers + queries.BYTES};
  Ring<STAGES> values{keys.barriers + keys.BYTES};
};

inline void produce_item(const Arguments& args, Producer& producer, Buffers& buffers,
                         const Item& item) {
  const Sequence& sequence = item.sequence;
  {
    Filling filling(producer, buffers.queries);
    if (threadIdx.x % 32 == 0) buffers.item() = item;
    // Rows of q and k past the sequence may hold anything: they are not stored, or are masked.
    if (stacked(args) == 1) {
      filling.rows<SIZE>(buffers.q(), args.q, sequence.batch, item.head,
                         sequence.first_query + item.first_row, args.q.rows);
    } else {
      filling.gather<SIZE>(buffers.q(), args.q, item.rows, [&](int row) {
        const uint32 number = item.first_row + row;
        return args.q.row(sequence.batch, item.head + number % stacked(args),
                          sequence.first_query + number / stacked(args));
      });
    }
  }
  const int head = item.head / args.group;
  for (int step = 0; step < item.steps; ++step) {
    const int first = sequence.first_key + item.first_key + step * KEYS;
    Filling(producer, buffers.keys)
        .rows<SIZE>(buffers.k(), args.k, sequence.batch, head, first, args.k.rows);
    Filling(producer, buffers.values)
        .rows<SIZE>(buffers.v(), args.v, sequence.batch, head, first,
                    sequence.first_key + sequence.keys);
  }
}

inline void produce(const Arguments& args, Producer& producer, Buffers buffers) {
  for (int number = blockIdx.x; number < args.units * args.tiles * args.parts;) {
    if (const Item item(args, number); item.rows > 0) produce_item(args, producer, buffers, item);
    if (args.counter != nullptr && threadIdx.x % 32 == 0) number = atomicAdd(args.counter, 1);
    number = __shfl_sync(~0U, number, 0) + gridDim.x;
  }
  const Filling last(producer, buffers.queries);
  if (threadIdx.x % 32 == 0) buffers.item().rows = 0;
}

// A thread's share of two rows.
struct Softmax {
  Softmax(const Arguments& arguments, const Item& work) : args(arguments), item(work) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      begin[half] = item.sequence.begin_key(args, query(half));
      end[half] = item.sequence.end_key(args, query(half));
    }
  }

  static int row(int half) { return threadIdx.x / TEAM * 64 + row_of_sum(2 * half); }
  int query(int half) const { return uint32(item.first_row + row(half)) / stacked(args); }
  int head(int half) const {
    return item.head + uint32(item.first_row + row(half)) % stacked(args);
  }

  void mask(float (&scores)[KEYS / 2], int first_key) const {
    if constexpr (IS_PRESCALED) {
#pragma unroll
      for (int i = 0; i < KEYS / 2; ++i) {
        scores[i] = prescaled(args, item.sequence, scores[i], head(i / 2 % 2), query(i / 2 % 2),
                              first_key + column_of_sum(i));
      }
    }
    const int own = first_key + column_of_sum(0);
    if (__any_sync(~0U, first_key < max(begin[0], begin[1]))) {
#pragma unroll
      for (int i = 0; i < KEYS / 2; ++i)
        scores[i] = i / 4 * 8 + i % 2 < begin[i / 2 % 2] - own ? -INFINITE : scores[i];
    }
    if (__any_sync(~0U, first_key + KEYS > min(end[0], end[1]))) {
#pragma unroll
      for (int i = 0; i < KEYS / 2; ++i)
        scores[i] = i / 4 * 8 + i % 2 < end[i / 2 % 2] - own ? scores[i] : -INFINITE;
    }
  }

  // Turns scores into weights under the new peaks, and sets how much the earlier ones shrink.
  void update(float (&scores)[KEYS / 2], int first_key) {
    mask(scores, first_key);
    float offsets[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float pair[] = {peaks[half], peaks[half]};
#pragma unroll
      for (int i = 0; i < KEYS / 4; ++i)
        pair[i % 2] = fmaxf(pair[i % 2], scores[i / 2 * 4 + 2 * half + i % 2]);
      float peak = fmaxf(pair[0], pair[1]);
      for (int distance = 1; distance < 4; distance *= 2)
        peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, distance));
      offsets[half] = peak == -INFINITE ? 0 : IS_PRESCALED ? peak : peak * (args.scale * LOG2_E);
      shrinkage[half] =
          peak == peaks[half] ? 1 : exponential(peaks[half], offsets[half], args.scale);
      peaks[half] = peak;
      totals[half] *= shrinkage[half];
    }
#pragma unroll
    for (int i = 0; i < KEYS / 2; ++i) {
      scores[i] = exponential(scores[i], offsets[i / 2 % 2], args.scale);
      totals[i / 2 % 2] += scores[i];
    }
  }

  void store(const float (&sums)[SIZE / 2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float total = totals[half];
      for (int distance = 1; distance < 4; distance *= 2)
        total += __shfl_xor_sync(~0U, total, distance);
      const float own = IS_PRESCALED ? peaks[half] : peaks[half] * args.scale;
      const float sink =
          args.sinks != nullptr && item.part == 0 ? args.sinks[head(half)] : -INFINITE;
      const float peak = fmaxf(own, sink) == -INFINITE ? 0 : fmaxf(own, sink);
      const float weight = power_of_two((own - peak) * LOG2_E);
      total = fma(total, weight, power_of_two((sink - peak) * LOG2_E));
      const Results& results = args.outputs[0];
      const auto line_in = [&](const Results& order) {
        return item.part * args.rows_in_part +
               order.line(item.sequence.batch, head(half), item.sequence.first_query + query(half));
      };
      const bool exists = row(half) < item.rows;
      store_row(exists ? results.data + line_in(results) * results.columns : nullptr,
                results.columns, sums, half, total == 0 ? 0 : __fdividef(weight, total));
      if (exists && threadIdx.x % 4 == 0)
        args.logarithms[line_in(args.lines)] = peak + __logf(total);
    }
  }

  const Arguments& args;
  const Item& item;
  int begin[2], end[2];
  float peaks[2] = {-INFINITE, -INFINITE}, totals[2] = {}, shrinkage[2];
};

// Each step's softmax also runs beside the product of the step before.
inline void attend(float (&sums)[SIZE / 2], Softmax& softmax, Buffers& buffers, int team) {
  const Tile<ROWS> q = buffers.q().from(64 * team);
  const int steps = softmax.item.steps, first_key = softmax.item.first_key;
  float scores[KEYS / 2];
  uint32 weights[KEYS / STEP][4];
  buffers.keys.wait_until_full();
  multiply<SIZE>(scores, q, buffers.k(), false);
  finish_products<0>(scores);
  buffers.keys.release();
  softmax.update(scores, first_key);
  make_operand(weights, scores);
#pragma unroll 1
  for (int step = 1; step < steps; ++step) {
    buffers.keys.wait_until_full();
    multiply<SIZE>(scores, q, buffers.k(), false);
    buffers.values.wait_until_full();
    multiply<true>(sums, weights, buffers.v(), true);
    finish_products<1>(scores);
    buffers.keys.release();
    softmax.update(scores, first_key + step * KEYS);
    // Peaks soon stop growing. The branch also keeps the compiler from waiting before the softmax.
    pin(scores);
    if (__any_sync(~0U, softmax.shrinkage[0] != 1 || softmax.shrinkage[1] != 1)) {
      finish_products<0>(sums);
#pragma unroll
      for (int i = 0; i < SIZE / 2; ++i) sums[i] *= softmax.shrinkage[i / 2 % 2];
    }
    finish_products<0>(sums);
    buffers.values.release();
    make_operand(weights, scores);
  }
  buffers.values.wait_until_full();
  multiply<true>(sums, weights, buffers.v(), true);
  finish_products<0>(sums);
  buffers.values.release();
}

inline void consume(const Arguments& args, Buffers buffers) {
  const int team = team_number();
  while (true) {
    buffers.queries.wait_until_full();
    const Item& item = buffers.item();
    if (item.rows == 0) return;
    Softmax softmax(args, item);
    float sums[SIZE / 2] = {};
    if (item.steps > 0) attend(sums, softmax, buffers, team);
    softmax.store(sums);
    buffers.queries.release();
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, RESIDENTS)
    kernel(const __grid_constant__ Arguments args) {
  const Buffers buffers;
  if (threadIdx.x == 0)
    buffers.queries.initialize(), buffers.keys.initialize(), buffers.values.initialize();
  __syncthreads();
  wait_for_earlier_kernels();
  run_roles([&](Producer& producer) { produce(args, producer, buffers); },
            [&] { consume(args, buffers); });
}
