#pragma once

#include "plait/quant.hpp"

#pragma GCC visibility push(default)
namespace plait {
namespace sparse {

/// A matrix [out, in] that keeps two of each run of four elements in a row. It is a handle, as a
/// tensor is: copies share the values, and products see writes to them.
class Sparse24 {
 public:
  /// Takes `values` and `metadata` as those members describe them. Throws `TypeError` for other
  /// dtypes, and `ValueError` if the shapes or devices do not fit, `in` is no multiple of 4, or a
  /// mask does not keep two; a GPU reports the last at the next read or `synchronize`.
  Sparse24(const Tensor& values, const Tensor& metadata, const Shape& shape);

  /// [out, in].
  Shape shape() const { return {values_.shape(0), 2 * values_.shape(1)}; }
  /// `float32`, `float16`, `bfloat16`, `float8_e4m3fn` or `int8`.
  DType dtype() const { return values_.dtype(); }
  /// Where the values and the metadata are.
  Device device() const { return values_.device(); }
  /// The kept elements [out, in / 2], which may require a gradient.
  const Tensor& values() const { return values_; }
  /// `uint32` [out, ceil(in / 32)]: for each run a mask of four bits, lowest nibble first, and
  /// zeros after a row's last run.
  const Tensor& metadata() const { return metadata_; }
  /// The bytes of the values and the metadata.
  std::int64_t nbytes() const { return values_.nbytes() + metadata_.nbytes(); }

  /// The matrix with zeros in place of what was dropped.
  Tensor to_dense() const;
  /// The matrix on `device`.
  Sparse24 to_device(Device device) const;
  /// The same pattern, which is not checked again, with other values. Throws as the constructor
  /// does if their shape, dtype or device does not fit.
  Sparse24 with_values(const Tensor& values) const;

 private:
  friend Sparse24 prune_2_4(const Tensor& w);
  Sparse24(Tensor values, Tensor metadata)
      : values_(std::move(values)), metadata_(std::move(metadata)) {}

  Tensor values_;
  Tensor metadata_;
};

/// Keeps the two largest magnitudes in each run of four of w [out, in]: the lower index on a tie,
/// and NaN before any number. Gradients reach the kept elements. Throws `TypeError` for a dtype
/// that `Sparse24` does not have, and `ValueError` unless w is a matrix with `in` a multiple of 4.
Sparse24 prune_2_4(const Tensor& w);

/// Options of `matmul_2_4`.
struct Matmul24Options {
  /// One for all of x, or for each row as [..., 1].
  quant::Scale scale_x = 1;
  /// One for all of w, or for each row as [out, 1] or [out].
  quant::Scale scale_w = 1;
  /// `float32`, `float16` or `bfloat16`. By default x's dtype, or `float32` if that has 8 bits;
  /// `int8` with no scale gives exact `int32`.
  std::optional<DType> out_dtype{};
  /// Lets a GPU keep whole sums in the reduced precision of its FP8 units.
  bool fast_accumulation = false;
};

/// (x * scale_x) · (w * scale_w)ᵀ for x [..., in], without making w dense. Throws `TypeError`
/// unless x has w's dtype, and `ValueError` for shapes that do not fit.
Tensor matmul_2_4(const Tensor& x, const Sparse24& w, const Matmul24Options& options = {});

}  // namespace sparse
}  // namespace plait
#pragma GCC visibility pop
