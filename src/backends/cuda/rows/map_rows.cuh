// The fused row kernel, behind softmax, layer norm, RMS norm, cross-entropy and their gradients. It
// runs a row program with a *row group* of threads for each row, in one pass for each depth of the
// program's reductions. A row that fits stays in registers between passes.
//
// Threads past the last row or column work on a valid one and discard the results. So all of them
// reach every barrier, and passes have no branches that would stop them sharing values.
//
// Config has:
//   Index, RANK, LANES   from the `Walk` of the loop over rows.
//   THREADS, MIN_BLOCKS  the launch bounds.
//   GROUP_SIZE           the threads in a row group.
//   VECTORS              the vectors that each of them takes at once.
//   HOLDS_ROW            whether those cover the row.
//   Program              a `RowGroup` with the members that `row_source.cpp` generates.
//
// In `Program`, `Inputs` and `Outputs` have a vector of each operand. `RowInputs` and `Row` have
// the values of which there is one for each row.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/rows/map_rows_params.hpp"
#include "backends/cuda/rows/row_group.cuh"

namespace plait::kernels {

template <class Config>
struct MapRowsKernel {
  using Index = typename Config::Index;
  using Program = typename Config::Program;
  static constexpr int RANK = Config::RANK;
  static constexpr int LANES = Config::LANES;
  static constexpr int THREADS = Config::THREADS;
  static constexpr int MIN_BLOCKS = Config::MIN_BLOCKS;
  static constexpr int GROUP_SIZE = Config::GROUP_SIZE;
  static constexpr int VECTORS = Config::VECTORS;
  static constexpr int HOLDS_ROW = Config::HOLDS_ROW;
  using Inputs = typename Program::Inputs;
  using Outputs = typename Program::Outputs;
  using RowInputs = typename Program::RowInputs;
  using Row = typename Program::Row;
  using RowStart = typename Program::RowStart;
  static constexpr int PASSES = Program::PASSES;
  static constexpr int SUMS_COLUMNS = Program::SUMS_COLUMNS;
  using Params = MapRowsParams<Program, RANK>;

  static constexpr int GROUPS = THREADS / GROUP_SIZE;

  // The number of this thread's row group in the grid.
  static int64 group_number(BlockIndex block) {
    return int64(block.x) * GROUPS + threadIdx.x / GROUP_SIZE;
  }

  // The columns that a row group takes at once. A row that is held has one span.
  struct Span {
    static constexpr int WIDTH = GROUP_SIZE * VECTORS * LANES;

    Index column(int i) const {
      return start + Index(i * GROUP_SIZE + threadIdx.x % GROUP_SIZE) * LANES;
    }

    Index start = 0;
    // Whether it is known to end within the row. Its columns then need no checks.
    bool is_whole = false;
  };

  // One row group's work on one row.
  struct Task {
    Task(const Params& params, int64 row)
        : start{params.operands, {}},
          width(params.width),
          exists(GROUPS == 1 || row < params.rows.count) {
      params.rows.advance(start.offsets, Index(min(row, params.rows.count - 1)));
    }

    // Only the last vector can be past the end of a row that is held.
    bool has(Span span, int i) const {
      return span.is_whole || (HOLDS_ROW && i + 1 < VECTORS) || span.column(i) < width;
    }
    Index valid_column(Span span, int i) const { return has(span, i) ? span.column(i) : 0; }

    // Every load starts before the first result is needed.
    void load(Inputs (&inputs)[VECTORS], Span span) const {
#pragma unroll
      for (int i = 0; i < VECTORS; ++i) Program::load_own(inputs[i], start, valid_column(span, i));
    }

    RowStart start;
    Index width;
    bool exists;
  };

  // The inputs that are loaded before work on a row begins.
  struct Loaded {
    void load(const Task& task) {
      if (HOLDS_ROW) task.load(elements, Span());
      Program::load_row(row, task.start);
    }

    Inputs elements[VECTORS];
    RowInputs row;
  };

  template <class T>
  static void add_to(Vector<T, LANES>& sum, const Vector<T, LANES>& terms) {
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) sum.lanes[lane] += terms.lanes[lane];
  }

  // A row group's share of the column sums. Each group that has a row to work on owns one row of
  // partial sums, and each element of that belongs to one thread, so no atomics are needed.
  struct ColumnSums {
    template <class V>
    V& partial(V Outputs::*, int operand, const Task& task, Index column) const {
      V* vectors = static_cast<V*>(task.start.operands.bases[operand]);
      return vectors[(group_number(block) * task.width + column) / LANES];
    }

    // If the row is too long to hold in registers, the sums are kept in global memory.
    template <int P>
    void add(const Outputs& terms, const Task& task, Span span, int i) {
      Program::for_each_column_sum(RowPass<P>(), [&](auto field, int operand) {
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
        Program::for_each_column_sum(RowPass<P>(), [&](auto field, int operand) {
          partial(field, operand, task, Span().column(i)) = held[i].*field;
        });
      }
      if constexpr (P + 1 < PASSES) store<P + 1>(task);
    }

    BlockIndex block;
    Outputs held[VECTORS] = {};
    bool is_first_row = true;
  };

  template <int P>
  static void run_span(const Task& task, Span span, Inputs (&inputs)[VECTORS], Row& row,
                       ColumnSums& sums) {
    // Stores come last, since no load could move up past one.
    Outputs outputs[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      Program::load_shared(inputs[i], task.start, task.valid_column(span, i));
      Program::compute(RowPass<P>(), row, outputs[i], inputs[i], span.column(i), task.has(span, i));
      if (HOLDS_ROW && task.exists) sums.template add<P>(outputs[i], task, span, i);
    }
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      if (!task.exists || !task.has(span, i)) continue;
      Program::store_outputs(RowPass<P>(), outputs[i], task.start, span.column(i));
      if (!HOLDS_ROW) sums.template add<P>(outputs[i], task, span, i);
    }
  }

  // A pass over a row that is too long to hold. Every other pass goes backwards, and so begins with
  // what is still in the caches.
  template <int P>
  static void run_spans(const Task& task, Row& row, ColumnSums& sums) {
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
  static void run_passes(const Task& task, Loaded& loaded, Row& row, ColumnSums& sums, int parity) {
    Program::begin(RowPass<P>(), row, loaded.row, task.start.operands);
    if constexpr (HOLDS_ROW) {
      run_span<P>(task, Span(), loaded.elements, row, sums);
    } else {
      run_spans<P>(task, row, sums);
    }
    Program::share_totals(RowPass<P>(), row, parity);
    if constexpr (P + 1 < PASSES) {
      run_passes<P + 1>(task, loaded, row, sums, parity);
    } else if (task.exists && threadIdx.x % GROUP_SIZE == 0) {
      Program::store_row(row, task.start);
    }
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    const Task first(params, group_number(block));
    Loaded loaded;
    loaded.load(first);
    Row row;
    ColumnSums sums{block};
    if constexpr (!SUMS_COLUMNS) {
      run_passes(first, loaded, row, sums, 0);
    } else {
      // Blocks are persistent, so that there are few partial sums. Each prefetches its next row.
      const int64 step = int64(block.grid_x) * GROUPS;
      int parity = 0;
#pragma unroll 1
      for (int64 lead = int64(block.x) * GROUPS; lead < params.rows.count; lead += step) {
        const int64 own = lead + threadIdx.x / GROUP_SIZE;
        Loaded next;
        next.load(Task(params, own + step));
        run_passes(Task(params, own), loaded, row, sums, parity);
        loaded = next;
        sums.is_first_row = false;
        parity ^= 1;
      }
      if (HOLDS_ROW && first.exists) sums.store(first);
    }
  }
};

}  // namespace plait::kernels
