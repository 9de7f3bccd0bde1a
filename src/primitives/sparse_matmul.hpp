#pragma once

// Products with a sparse matrix. The two are each other's derivatives.
//
// Numbers are all `float32`, `float64`, `complex64`, `complex128` or `uint64`, and indices all
// `int32` or `int64`. The indices are valid, so kernels do not check them. A dense operand is a
// vector, or a matrix whose columns are its *width*. Kernels get every input contiguous.

#include "primitives/primitive.hpp"

namespace plait::detail {

/// A matrix in compressed rows times a dense x.
///
/// Its work is a list of *steps*: each row's entries, and then its end. Kernels cut that list into
/// equal *stretches* of whole tiles, however long or short the rows are (Merrill and Garland's
/// merge path). A stretch stores the rows that end in it, and leaves its part of the next row as a
/// *carry*. The carries are then added in order, so results repeat exactly.
struct SparseMatmul final : PrimitiveBase<SparseMatmul> {
  /// `starts` has one more element than there are rows. `tile_rows` counts the rows that end before
  /// each tile, and then all. `order`, which may be missing, says where each entry's value is.
  enum Input : std::uint8_t { values, x, starts, indices, tile_rows, order };
  /// The steps in a tile.
  static constexpr int tile = 256;

  explicit SparseMatmul(const char* function) : PrimitiveBase(function) {}

  const char* name() const override { return "SparseMatmul"; }
  bool operator==(const SparseMatmul&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;
};

/// The sizes of a `SparseMatmul` whose stretches have `tiles_in_stretch` tiles.
struct SparseWork {
  SparseWork(Arrays inputs, int tiles_in_stretch);

  std::int64_t rows;
  std::int64_t entries;
  std::int64_t width;
  std::int64_t tiles;
  std::int64_t stretches;
  bool has_order;
};

/// For each entry, the dot product of a row of a and a row of b, without conjugation.
struct SampledMatmul final : PrimitiveBase<SampledMatmul> {
  enum Input : std::uint8_t { a, b, rows_of_a, rows_of_b };

  explicit SampledMatmul(const char* function) : PrimitiveBase(function) {}

  const char* name() const override { return "SampledMatmul"; }
  bool operator==(const SampledMatmul&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;
};

inline std::int64_t width_of(const Array& dense) { return dense.rank() > 1 ? dense.shape[1] : 1; }

}  // namespace plait::detail
