#pragma once

#include "backends/cuda/codegen/source.hpp"
#include "ir/row_program.hpp"

namespace plait::detail::cuda {

/// How a row map's rows are spread over threads. See `map_rows.cuh`.
struct Teams {
  /// The threads that share a row: a power of two.
  int team = 1;
  /// The vectors that each of them takes at once.
  int vectors = 1;
  int block = threads_in_block;
  /// The blocks that must fit a multiprocessor together, which limits each thread's registers.
  int resident_blocks = 1;
  /// Whether those vectors cover the row, which then stays in registers.
  bool holds_row = true;

  int in_block() const { return block / team; }
};

/// The kernel of a row map.
struct RowVariant {
  const RowProgram* rows;
  /// Its rank is that of the loop over rows, and it does not unroll.
  Walk walk;
  Teams teams;
  /// For each input, then each output.
  SmallVector<Access, 16> accesses;
  /// For each input, whether all rows have the same, which is then read from cache where it is
  /// used.
  SmallVector<bool, 16> is_shared;

  KernelKey key() const;
  std::string source() const;
};

}  // namespace plait::detail::cuda
