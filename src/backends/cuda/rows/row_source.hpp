#pragma once

#include "backends/cuda/codegen/kernel_spec.hpp"
#include "ir/row_program.hpp"

namespace plait::detail::cuda {

/// How a row map's rows are spread over threads. See `map_rows.cuh`.
struct RowGroups {
  /// The threads that share a row: a power of two.
  int group_size = 1;
  /// The vectors that each of them takes at once.
  int vectors = 1;
  int block = threads_in_block;
  /// The blocks that must fit a multiprocessor together, which limits each thread's registers.
  int min_blocks = 1;
  /// Whether those vectors cover the row, which then stays in registers.
  bool holds_row = true;

  int in_block() const { return block / group_size; }
};

/// The kernel of a row map.
struct RowVariant {
  const RowProgram* rows;
  /// Its rank is that of the loop over rows, and it does not unroll.
  Walk walk;
  RowGroups groups;
  /// For each input, then each output.
  Accesses accesses;
  /// For each input, whether it is the same for all rows. Such an input is not loaded ahead, but
  /// read from the cache where it is used.
  SmallVector<bool, 16> is_shared;

  KernelSpec spec() const;
  void add_to_config(KernelSpec& kernel) const;
};

}  // namespace plait::detail::cuda
