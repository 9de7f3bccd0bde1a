#pragma once

// Products of single rows that compute those rows themselves, as from a norm. In decoding, that
// costs less than a launch.

#include "primitives/packed.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail {

/// A row map without column sums, along its last axis, and its operands.
struct Prologue {
  const RowMap& map;
  Arrays inputs;
  Arrays outputs;
  /// The output that the product multiplies.
  std::size_t x;
};

/// A `Matmul` or a dense or packed `FusedMatmul` of one row, or an `ExpertMatmul`, in one form.
struct RowProduct {
  /// [tokens, slots, in]. Without `ids` it is one row.
  Array x;
  /// [experts, in, out] as any view, or the words of `packed` if that has a format.
  Array weight;
  PackedShape packed;
  /// These are as in a `PackedProduct`.
  const Array* ids;
  Map epilogue;
  std::vector<Array> operands;
};

/// Runs a row map and then a product whose x is a view of whole rows of one of its outputs. Only
/// compiling makes it. The inputs are the product's after x and then the map's, and the outputs are
/// the product's and then the map's. No output overlaps another operand.
struct PrologueMatmul final : PrimitiveBase<PrologueMatmul> {
  /// `second` is one of the primitives of a `RowProduct`.
  PrologueMatmul(const RowMap& first, std::shared_ptr<const Primitive> second, std::size_t output,
                 const Layout& view)
      : PrimitiveBase(second->function()),
        prologue(first),
        product(std::move(second)),
        x_output(output),
        x(view) {}

  const char* name() const override { return "PrologueMatmul"; }
  bool operator==(const PrologueMatmul&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  RowMap prologue;
  std::shared_ptr<const Primitive> product;
  /// Which of the map's outputs x is a view of, and that view.
  std::size_t x_output;
  Layout x;
};

}  // namespace plait::detail
