#include "plait/sparse24.hpp"

#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "sparse/pattern.hpp"

namespace plait::sparse {

using detail::fail;
using detail::run_length;
using detail::Value;

namespace {

void check_dtype(DType dtype, const char* function) {
  const std::array known{float32, float16, bfloat16, float8_e4m3fn, int8};
  if (std::ranges::find(known, dtype) == known.end()) {
    fail<TypeError>(function, "a 2:4 matrix is float32, float16, bfloat16, float8_e4m3fn or int8, ",
                    "not ", dtype);
  }
}

void check_matrix_shape(const Shape& shape, const char* function) {
  detail::check_shape(shape, function);
  if (shape.size() != 2 || shape[1] % run_length != 0) {
    fail<ValueError>(function, "the shape is ", shape,
                     " but must be [out, in], with in a multiple of 4");
  }
}

void check_values(const Tensor& values, const Shape& shape, Device device, const char* function) {
  check_dtype(values.dtype(), function);
  if (const Shape expected{shape[0], shape[1] / 2}; values.shape() != expected) {
    fail<ValueError>(function, "the values are ", values.shape(), " but must be ", expected,
                     " for a matrix of ", shape);
  }
  if (values.device() != device) {
    fail<ValueError>(function, "the values are on ", values.device(), " and the metadata is on ",
                     device);
  }
}

/// A contiguous copy, with zeros after each row's last run.
Tensor checked_metadata(const Tensor& metadata, const Shape& shape) {
  constexpr const char* function = "Sparse24";
  static const detail::Formula keeps_two(function, [](Value mask) {
    return (mask & 1) + (mask >> 1 & 1) + (mask >> 2 & 1) + (mask >> 3) == 2;
  });
  if (metadata.dtype() != uint32) {
    fail<TypeError>(function, "the metadata must be uint32, not ", metadata.dtype());
  }
  const std::int64_t runs = shape[1] / run_length;
  const Shape expected{shape[0], detail::ceil_div(runs, detail::runs_per_word)};
  if (metadata.shape() != expected) {
    fail<ValueError>(function, "the metadata is ", metadata.shape(), " but must be ", expected,
                     " for a matrix of ", shape);
  }
  const Tensor masks = detail::unpack_masks(metadata, 0, runs);
  detail::require_all(keeps_two(masks),
                      "Sparse24: each mask of four bits in the metadata must have exactly two set");
  return detail::pack_masks(masks);
}

}  // namespace

Sparse24::Sparse24(const Tensor& values, const Tensor& metadata, const Shape& shape)
    : values_(values) {
  check_matrix_shape(shape, "Sparse24");
  check_values(values, shape, metadata.device(), "Sparse24");
  metadata_ = checked_metadata(metadata, shape);
}

Tensor Sparse24::to_dense() const {
  return detail::expand(values_, detail::unpack_masks(metadata_, 0, shape()[1] / run_length));
}

Sparse24 Sparse24::to_device(Device device) const {
  return {values_.to_device(device), metadata_.to_device(device)};
}

Sparse24 Sparse24::with_values(const Tensor& values) const {
  check_values(values, shape(), device(), "with_values");
  return {values, metadata_};
}

Sparse24 prune_2_4(const Tensor& w) {
  check_dtype(w.dtype(), "prune_2_4");
  check_matrix_shape(w.shape(), "prune_2_4");
  const Tensor masks = detail::masks_of_largest(w);
  return {detail::compress(w, masks), detail::pack_masks(masks)};
}

}  // namespace plait::sparse
