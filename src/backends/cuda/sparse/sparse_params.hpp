// The parameters of the sparse kernels. The primitives of the same names describe the arrays.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

enum class SparseStage : uint8 {
  /// SpMV: a block stores a stretch's terms in shared memory, and a thread sums each row.
  by_block,
  /// SpMM: a thread walks a stretch for one column.
  by_thread,
  /// The fix-up that follows either, for rows that span several stretches.
  add_carries,
};

template <class Element = void, class Index = void>
struct SparseMatmulParams {
  const Element *values, *x;
  const Index *starts, *indices, *tile_rows, *order;
  Element *y, *carries;
  int64 rows, entries, width, tiles, stretches;
};

template <class Element = void, class Index = void>
struct SampledMatmulParams {
  const Element *a, *b;
  const Index *rows_of_a, *rows_of_b;
  Element* dots;
  int64 entries, width;
};

/// An entry of `SolveSchedule::steps`.
struct SolveStep {
  int32 first;
  /// The threads that share each row.
  int32 group_size;
};

template <class Element = void>
struct SparseSolveParams {
  const Element* b;
  const int64* starts;
  const int32* columns;
  const Element* values;
  const int32* order;
  const SolveStep* steps;
  Element* x;
  int64 width, first_step, steps_in_block;
};

}  // namespace plait::kernels
