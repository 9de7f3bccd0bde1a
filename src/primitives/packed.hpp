#pragma once

// Compressed weights in a back end's own layout. Only that back end knows what the words mean.

#include "core/weight_format.hpp"
#include "primitives/map.hpp"

namespace plait::detail {

/// A stack of matrices [experts, out, in], none of whose sizes is 0. The format `is_packable`, and
/// `in` is whole blocks.
struct PackedShape {
  bool operator==(const PackedShape&) const = default;

  const WeightFormat* format = nullptr;
  std::int64_t experts = 1;
  std::int64_t out = 0;
  std::int64_t in = 0;
};

/// Takes contiguous `uint8` [experts, out, blocks, bytes], at any offset. Gives the same numbers as
/// a vector of `uint32`, in the layout that the back end multiplies fastest.
struct PackWeight final : PrimitiveBase<PackWeight> {
  /// The shape's format is the coding's.
  PackWeight(const char* function, const PackedShape& of, const BlockCoding& stored)
      : PrimitiveBase(function), shape(of), coding(&stored) {}

  const char* name() const override { return "PackWeight"; }
  bool operator==(const PackWeight&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  PackedShape shape;
  const BlockCoding* coding;
};

/// The dtype that holds a part's numbers: their own for floats of 16 or 32 bits, and otherwise
/// `uint8` for their bits.
DType part_dtype(const NumberFormat& numbers);

/// Takes the words of a `PackWeight`, and a contiguous `int64` vector of rows, which are numbered
/// through all the experts. A negative one counts from the end, and one out of range is reported as
/// `Gather` reports it. Gives, for each part that the format has, in their order, those rows'
/// numbers as [rows, in / the part's span] of its `part_dtype`.
struct UnpackWeight final : PrimitiveBase<UnpackWeight> {
  enum Input : std::uint8_t { words, rows };

  UnpackWeight(const char* function, const PackedShape& of) : PrimitiveBase(function), shape(of) {}

  const char* name() const override { return "UnpackWeight"; }
  bool operator==(const UnpackWeight&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  PackedShape shape;
};

/// A `FusedMatmul` or an `ExpertMatmul` with a packed weight, in the one form that back ends see.
///
/// The sums are `float32`. A back end may round x to `bfloat16`, or to `int8` in blocks of 32, and
/// the weights to `bfloat16`. A NaN or an infinity in a row of x leaves none of its sums finite,
/// and no other row's are changed.
struct PackedProduct {
  const char* function() const { return epilogue.function(); }
  std::int64_t rows() const { return x.shape[0] * x.shape[1]; }

  const PackedShape& shape;
  /// [tokens, slots, in] as any view of `float16`, `bfloat16` or `float32`, often broadcast along
  /// the slots. Without `ids` there is one slot.
  Array x;
  const Array& words;
  /// Each row's expert, as `ExpertMatmul` takes them. Null if there is one matrix.
  const Array* ids;
  /// Its first input is the sums. Use the shape of `operands`, not its own.
  const Map& epilogue;
  /// The epilogue's other inputs and then its outputs, each as [experts, rows, out]. A row uses
  /// only its own expert's entry. An output is contiguous [rows, out], broadcast along the experts.
  std::vector<Array> operands;
};

}  // namespace plait::detail
