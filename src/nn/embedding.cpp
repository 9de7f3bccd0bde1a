#include <limits>

#include "nn/compressed_weight.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "plait/reduction.hpp"
#include "sparse/pattern.hpp"

namespace plait::detail {
namespace {

constexpr const char* embedding_name = "embedding";

void check_table(const Shape& shape, const nn::EmbeddingOptions& options) {
  if (shape.size() != 2)
    fail<ValueError>(embedding_name, "the table is ", shape, " but must be a matrix");
  if (options.dtype && (is_block_type(*options.dtype) || !options.dtype->is_floating()))
    fail<TypeError>(embedding_name, "dtype must be floating-point, not ", *options.dtype);
}

// Some rows of each kind of table.

Tensor table_rows(const Tensor& table, const Tensor& ids, DType dtype) {
  return gather(table, select_on_axis(table, ids, 0, embedding_name))
      .astype(dtype, {.copy = false});
}

Tensor table_rows(const sparse::Sparse24& table, const Tensor& ids, DType dtype) {
  const Tensor listed = ids.flatten();
  const std::int64_t width = table.shape()[1];
  const Tensor masks =
      unpack_masks(table_rows(table.metadata(), listed, uint32), 0, width / run_length);
  return expand(table_rows(table.values(), listed, dtype), masks)
      .reshape(joined(ids.shape(), {width}));
}

Tensor table_rows(const CompressedWeight& table, const Tensor& ids, DType dtype) {
  const Tensor rows = table.decode_rows(as_indices(ids, embedding_name).flatten(), dtype);
  const Tensor ordered = table.in_column_order(expand_dims(rows, 0));
  return ordered.reshape(joined(ids.shape(), {ordered.shape(-1)}));
}

}  // namespace
}  // namespace plait::detail

namespace plait::nn {

using detail::fail;
using detail::Formula;
using detail::Value;

Tensor embedding(const Tensor& ids, const Tensor& table, const EmbeddingOptions& options) {
  using namespace detail;
  check_table(table.shape(), options);
  if (!is_block_type(table.dtype()))
    return table_rows(table, ids, options.dtype.value_or(table.dtype()));
  const DType dtype = options.dtype.value_or(float32);
  return is_compressed(table) ? table_rows(CompressedWeight::of(table, embedding_name), ids, dtype)
                              : table_rows(table.astype(dtype), ids, dtype);
}

Tensor embedding(const Tensor& ids, const PackedWeight& table, const EmbeddingOptions& options) {
  using namespace detail;
  check_table(table.shape(), options);
  return PackedAccess::visit(table, embedding_name, [&](const auto& held) {
    return table_rows(held, ids, options.dtype.value_or(float32));
  });
}

Tensor one_hot(const Tensor& ids, OneHotOptions options) {
  constexpr const char* function = "one_hot";
  static const Formula matches(function, [](Value id, Value candidate, Value to) {
    return cast(id == candidate, to.dtype());
  });
  const Tensor indices = detail::as_indices(ids, function);
  std::int64_t count = options.num_classes;
  if (count < -1) fail<ValueError>(function, "num_classes is ", count, " but must be at least -1");
  if (count == -1) {
    if (ids.size() == 0) fail<ValueError>(function, "there are no ids to infer num_classes from");
    const auto largest = max(indices).item<std::int64_t>();
    count = std::clamp<std::int64_t>(largest, -1, std::numeric_limits<std::int64_t>::max() - 1) + 1;
  }
  const Tensor classes = arange(count, {int64, ids.device()});
  // Looking the ids up checks their range and resolves the negative ones.
  const Tensor chosen = gather(classes, detail::select_on_axis(classes, indices, 0, function));
  return matches(expand_dims(chosen, -1), classes, options.dtype);
}

}  // namespace plait::nn
