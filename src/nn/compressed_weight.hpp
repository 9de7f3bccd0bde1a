#pragma once

// Weights that are never expanded whole: the blocks of a tensor, or a back end's packed words.

#include "plait/packed.hpp"
#include "primitives/packed.hpp"

namespace plait::detail {

/// How a weight's data gives its values.
struct Compression {
  /// What the user sees: [out, in] or [experts, out, in].
  Shape outer_shape;
  /// Its `in` counts the stored columns. Its format is null if `coding` is.
  PackedShape shape;
  /// Null for a dtype that has no layout.
  const BlockCoding* coding = nullptr;
  /// The block dtype, if the weight came from one.
  std::optional<DType> dtype{};
  /// Whether the data is the words of `PackWeight`, and not `uint8` [experts, out, blocks, bytes].
  bool is_packed = false;
};

/// `count` rows of each matrix, from `first` on.
struct Slab {
  std::int64_t first;
  std::int64_t count;
  /// An `int64` vector that chooses the matrices, or nothing for all of them.
  std::optional<Tensor> experts{};
};

/// A stack of matrices [experts, out, in], none of whose sizes is 0. Errors name `function`.
struct CompressedWeight {
  /// The blocks of a tensor [out, in] or [experts, out, in], in place.
  static CompressedWeight of(const Tensor& blocks, const char* function);
  /// The weight of `shape` whose bytes are [out, blocks, bytes], or a stack of those.
  static CompressedWeight of(const Shape& shape, const Tensor& bytes, const BlockCoding& coding,
                             const char* function, const std::optional<Tensor>& columns = {});

  /// Whether the device has kernels for the format.
  bool can_pack() const;
  /// The slab of a weight that is not packed yet and `can_pack`, as a weight of its own.
  CompressedWeight packed(const Slab& slab) const;
  /// The weight in memory of its own, and packed if that can be. It must not be packed yet.
  CompressedWeight stored() const;
  /// The weight with bytes for its data.
  CompressedWeight unpacked() const;

  /// The slab's values, [experts, rows, in].
  Tensor decode(const Slab& slab, DType dtype) const;
  /// The values of the only matrix's rows that an `int64` vector names.
  Tensor decode_rows(const Tensor& rows, DType dtype) const;
  /// Decoded values [experts, rows, stored columns] with the columns in order, and without padding.
  Tensor in_column_order(const Tensor& values) const;

  Slab whole() const { return {0, compression.shape.out}; }
  /// Slabs that cover `experts`. Each has about `elements`, or more if they would be too many,
  /// times `factor`.
  std::vector<Slab> slabs(std::int64_t elements, const std::optional<Tensor>& experts = {},
                          std::int64_t factor = 1) const;

  Compression compression;
  Tensor data;
  const char* function;
  /// If the columns are stored in another order or with padding: `int64` [1 or experts, stored
  /// columns], which says what each one is. Padding has the number after the last column's.
  std::optional<Tensor> columns{};
};

struct PackedAccess {
  static nn::PackedWeight wrap(std::variant<Tensor, sparse::Sparse24> data);
  static nn::PackedWeight wrap(const CompressedWeight& weight);
  /// Packs a weight whose bytes are new, or else keeps those.
  static nn::PackedWeight adopt(const CompressedWeight& weight) {
    return wrap(weight.can_pack() ? weight.stored() : weight);
  }

  /// Calls `use` with a `Tensor`, a `Sparse24` or a `CompressedWeight`.
  template <class Use>
  static auto visit(const nn::PackedWeight& weight, const char* function, const Use& use) {
    if (!weight.compression_) return std::visit(use, weight.data_);
    return use(CompressedWeight{*weight.compression_, std::get<Tensor>(weight.data_), function,
                                weight.columns_});
  }
};

/// Whether the tensor is for `CompressedWeight::of`. An empty one is used as a dense one is.
inline bool is_compressed(const Tensor& weight) {
  return is_block_type(weight.dtype()) && weight.size() > 0;
}

/// Whether products widen this dense weight to `dtype` as they read it.
inline bool is_read_in_place(const Tensor& weight, DType dtype) {
  return !is_block_type(weight.dtype()) && weight.dtype().itemsize() < dtype.itemsize();
}

/// A visitor made of lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

}  // namespace plait::detail
