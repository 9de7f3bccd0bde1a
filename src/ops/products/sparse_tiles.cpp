#include "ops/products/sparse_tiles.hpp"

#include "plait/creation.hpp"
#include "plait/index.hpp"
#include "plait/operators.hpp"
#include "plait/sorting.hpp"
#include "primitives/sparse_matmul.hpp"

namespace plait::detail {

Tensor tile_rows_of(const Tensor& starts, std::int64_t count) {
  const TensorOptions on_device{.device = starts.device()};
  const std::int64_t rows = starts.size() - 1;
  const std::int64_t tiles = ceil_div(rows + count, SparseMatmul::tile);
  const Tensor last_steps = starts[slice(1)] + arange(rows, on_device);
  return searchsorted(last_steps, arange(tiles + 1, on_device) * SparseMatmul::tile)
      .astype(starts.dtype());
}

}  // namespace plait::detail
