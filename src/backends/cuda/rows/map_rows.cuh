// Runs a row program, a team of threads to a row, in one pass for each depth of its reductions.
//
// The generator defines `Inputs` and `Outputs` (a vector of each operand), `RowInputs`, `Row` (the
// values that a row has one of), the functions on them, and the constants in capitals.
//
// Threads past the last row or column work on a valid one and discard the results. So all of them
// reach every barrier, and passes have no branches that would stop them sharing values.

struct Arguments {
  Operands operands;
  Loop<RANK, OPERANDS> rows;
  int64 width;
};

constexpr int TEAMS = BLOCK / TEAM;

// The columns that a team takes at once. A row that is held has one span.
struct Span {
  static constexpr int WIDTH = TEAM * VECTORS * LANES;

  Index column(int i) const { return start + Index(i * TEAM + threadIdx.x % TEAM) * LANES; }

  Index start = 0;
  // Whether it is known to end within the row. Its columns then need no checks.
  bool is_whole = false;
};

// One team's work on one row.
struct Task {
  Task(const Arguments& args, int64 row)
      : place{args.operands, {}}, width(args.width), exists(TEAMS == 1 || row < args.rows.count) {
    args.rows.advance(place.offsets, Index(min(row, args.rows.count - 1)));
  }

  // Only the last vector can be past the end of a row that is held.
  bool has(Span span, int i) const {
    return span.is_whole || (HOLDS_ROW && i + 1 < VECTORS) || span.column(i) < width;
  }
  Index valid_column(Span span, int i) const { return has(span, i) ? span.column(i) : 0; }

  // Every load starts before the first result is needed.
  void load(Inputs (&inputs)[VECTORS], Span span) const {
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) load_own(inputs[i], place, valid_column(span, i));
  }

  Place place;
  Index width;
  bool exists;
};

// What is loaded before a row is begun.
struct Loaded {
  void load(const Task& task) {
    if (HOLDS_ROW) task.load(elements, Span());
    load_row(row, task.place);
  }

  Inputs elements[VECTORS];
  RowInputs row;
};

template <class T>
inline void add_to(Vector<T, LANES>& sum, const Vector<T, LANES>& terms) {
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) sum.lanes[lane] += terms.lanes[lane];
}

// A team's share of the column sums. Its row of partial sums exists if it has a row to work on, and
// each of their elements belongs to one thread.
struct ColumnSums {
  static int64 part() { return int64(blockIdx.x) * TEAMS + threadIdx.x / TEAM; }

  template <class V>
  static V& partial(V Outputs::*, int operand, const Task& task, Index column) {
    V* vectors = static_cast<V*>(task.place.operands.bases[operand]);
    return vectors[(part() * task.width + column) / LANES];
  }

  // Those of a row that is too long to hold are kept in memory.
  template <int P>
  void add(const Outputs& terms, const Task& task, Span span, int i) {
    for_each_column_sum(Pass<P>(), [&](auto field, int operand) {
      if constexpr (HOLDS_ROW) {
        add_to(held[i].*field, terms.*field);
      } else {
        auto sum = terms.*field;
        auto& kept = partial(field, operand, task, span.column(i));
        if (!is_first_row) add_to(sum, decltype(sum)(kept));
        kept = sum;
      }
    });
  }

  template <int P = 0>
  void store(const Task& task) const {
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      if (!task.has(Span(), i)) continue;
      for_each_column_sum(Pass<P>(), [&](auto field, int operand) {
        partial(field, operand, task, Span().column(i)) = held[i].*field;
      });
    }
    if constexpr (P + 1 < PASSES) store<P + 1>(task);
  }

  Outputs held[VECTORS] = {};
  bool is_first_row = true;
};

template <int P>
inline void run_span(const Task& task, Span span, Inputs (&inputs)[VECTORS], Row& row,
                     ColumnSums& sums) {
  // Stores come last, since no load could move up past one.
  Outputs outputs[VECTORS];
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) {
    load_shared(inputs[i], task.place, task.valid_column(span, i));
    compute(Pass<P>(), row, outputs[i], inputs[i], span.column(i), task.has(span, i));
    if (HOLDS_ROW && task.exists) sums.add<P>(outputs[i], task, span, i);
  }
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) {
    if (!task.exists || !task.has(span, i)) continue;
    store_outputs(Pass<P>(), outputs[i], task.place, span.column(i));
    if (!HOLDS_ROW) sums.add<P>(outputs[i], task, span, i);
  }
}

// A pass over a row that is too long to hold. Every other one goes backwards, and so begins with
// what the caches still have.
template <int P>
inline void run_spans(const Task& task, Row& row, ColumnSums& sums) {
  const auto run = [&](Span span) {
    Inputs inputs[VECTORS];
    task.load(inputs, span);
    run_span<P>(task, span, inputs, row, sums);
  };
  constexpr bool is_backwards = P % 2 != 0;
  const Index whole = task.width / Span::WIDTH;
  const Span rest{whole * Span::WIDTH};
  if (is_backwards && rest.start < task.width) run(rest);
#pragma unroll 1
  for (Index i = 0; i < whole; ++i) run({(is_backwards ? whole - 1 - i : i) * Span::WIDTH, true});
  if (!is_backwards && rest.start < task.width) run(rest);
}

template <int P = 0>
inline void run_passes(const Task& task, Loaded& loaded, Row& row, ColumnSums& sums, int parity) {
  begin(Pass<P>(), row, loaded.row, task.place.operands);
  if constexpr (HOLDS_ROW) {
    run_span<P>(task, Span(), loaded.elements, row, sums);
  } else {
    run_spans<P>(task, row, sums);
  }
  share_totals(Pass<P>(), row, parity);
  if constexpr (P + 1 < PASSES) {
    run_passes<P + 1>(task, loaded, row, sums, parity);
  } else if (task.exists && threadIdx.x % TEAM == 0) {
    store_row(row, task.place);
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const Task first(args, ColumnSums::part());
  Loaded loaded;
  loaded.load(first);
  Row row;
  ColumnSums sums;
  if constexpr (!SUMS_COLUMNS) {
    run_passes(first, loaded, row, sums, 0);
  } else {
    // Blocks stay and take row after row, so that there are few partial sums.
    const int64 step = int64(gridDim.x) * TEAMS;
    int parity = 0;
#pragma unroll 1
    for (int64 lead = int64(blockIdx.x) * TEAMS; lead < args.rows.count; lead += step) {
      const int64 own = lead + threadIdx.x / TEAM;
      Loaded next;
      next.load(Task(args, own + step));
      run_passes(Task(args, own), loaded, row, sums, parity);
      loaded = next;
      sums.is_first_row = false;
      parity ^= 1;
    }
    if (HOLDS_ROW && first.exists) sums.store(first);
  }
}
