#pragma once

#include "backends/cuda/gemm/epilogue.hpp"
#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {

/// A stack of matrix products with an epilogue: the work of one launch of Plait's own kernels.
struct Product {
  /// `Grouping` in `gemm_items.cuh`.
  enum Grouping : std::uint8_t { ungrouped, by_rows, by_terms };

  std::int64_t batches() const { return epilogue.shape()[0]; }
  std::int64_t rows() const { return a.shape[1]; }
  std::int64_t columns() const { return b.shape[2]; }
  std::int64_t terms() const { return a.shape[2]; }
  const char* function() const { return epilogue.map->function(); }

  Epilogue epilogue;
  /// [batch, M, K] and [batch, K, N], with K / 2 for b if it is sparse. A batch of 1 is shared.
  Array a, b;
  const Array* metadata = nullptr;
  /// None, or a's and b's, each with a batch axis.
  std::vector<Array> scales{};
  /// Whether tensor cores sum only a few terms at a time.
  bool promotes = false;

  Grouping grouping = ungrouped;
  /// See `route.cuh`.
  const void* groups = nullptr;
  const void* origins = nullptr;
};

/// The matrix that each row of a product meets: see `gemv.cuh`.
struct Choices {
  const Array& ids;
  std::int64_t matrices;
};

/// Runs any product on tiles.
void multiply_tiles(CudaBackend& backend, const Product& product);

/// Whether `multiply_rows` takes the product, were it of so many rows, and is the faster.
bool suits_rows(const Product& product, std::int64_t rows);
/// Runs a product of a few rows. With `choices`, a is [tokens, slots, K].
void multiply_rows(CudaBackend& backend, const Product& product, const Choices* choices = nullptr);

}  // namespace plait::detail::cuda
