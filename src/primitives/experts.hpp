#pragma once

// The grouped products of a mixture of experts (MoE), in which each row chooses its own matrix. The
// two are each other's derivatives.
//
// In both, `ids` is contiguous `int64` [tokens, k]. A negative id counts from the end, and one out
// of range is reported as `Gather` reports it. x is [tokens, k, in], often broadcast along k. It
// and the other operands are any views of one dtype: `float16`, `bfloat16`, `float32` or `float64`.
// Only the weight may be a narrower float, and then stands for its values in x's dtype.

#include "primitives/packed.hpp"

namespace plait::detail {

/// Takes x, weight [experts, out, in], which is not empty, and ids. As in `FusedMatmul`, the sums
/// are the first input of a `Map`, the epilogue, whose other inputs follow. Each output is
/// [tokens, k, out].
///
/// The epilogue's shape is [experts, tokens * k, out], and each row runs only under its own expert.
/// So a bias is [experts, 1, out], and an input that every expert shares is [tokens * k, out].
struct ExpertMatmul final : PrimitiveBase<ExpertMatmul> {
  enum Input : std::uint8_t { x, weight, ids, first_of_epilogue };

  /// The epilogue does not use the element's index.
  explicit ExpertMatmul(const Map& finish) : PrimitiveBase(finish.function()), epilogue(finish) {}

  const char* name() const override { return "ExpertMatmul"; }
  bool operator==(const ExpertMatmul&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  /// The epilogue's inputs after the sums, and then the outputs, each in the epilogue's shape.
  std::vector<Array> epilogue_operands(Arrays inputs, Arrays outputs) const;
  /// Runs the epilogue as a pass of its own, over sums [tokens * k, out] that were stored.
  void finish(Backend& backend, const Array& sums, Arrays inputs, Arrays outputs) const;

  Map epilogue;
  /// If it has a format, `weight` is the words that it describes, and back ends get a
  /// `PackedProduct`.
  PackedShape packed;
};

/// Takes x, y [tokens, k, out] and ids. Gives [experts, out, in]: for each expert, the sum of the
/// outer products of the rows of y and x that chose it, in the order of the rows.
struct ExpertGradient final : PrimitiveBase<ExpertGradient> {
  enum Input : std::uint8_t { x, y, ids };

  ExpertGradient(const char* function, std::int64_t count, DType result)
      : PrimitiveBase(function), experts(count), dtype(result) {}

  const char* name() const override { return "ExpertGradient"; }
  bool operator==(const ExpertGradient&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  std::int64_t experts;
  /// The operands' dtype, or their compute type.
  DType dtype;
};

}  // namespace plait::detail
