#pragma once

#include <functional>

#include "primitives/map.hpp"
#include "primitives/operand_set.hpp"
#include "primitives/packed.hpp"

namespace plait::detail {

/// A matrix product whose sums are not stored: they are the first input of a `Map`, the epilogue.
/// That is where biases, activations, residuals, and scales per tensor, row or column go.
///
/// The inputs are a [..., M, K] and b [..., K, N], as any views whose leading axes broadcast; then
/// those of the form; then the epilogue's others, which broadcast to [..., M, N]. a and b are
/// floats of one dtype, or two FP8 types, or both `int8`. Or b is a narrower float, and stands for
/// its values in a's dtype. The sums have a's compute type.
struct FusedMatmul final : PrimitiveBase<FusedMatmul> {
  enum class Form : std::uint8_t {
    dense,
    /// FP8, with `float32` scales as any views: a's [..., M, blocks of K], and b's
    /// [..., blocks of K, blocks of N]. The last blocks may be partial.
    block_scaled,
    /// a is [M, K], and b [K / 2, N] has the two kept values of each run of four. They are followed
    /// by valid, contiguous `uint32` metadata [N, ceil(K / 32)]: a mask of the kept two for each
    /// run, lowest nibble first. Not `float64`.
    sparse,
    /// a is [M, K], and b is the words of the one matrix that `packed` describes. Back ends get it
    /// as a `PackedProduct`.
    packed,
  };
  enum class Operand : std::uint8_t { a, b, a_scales, b_scales, metadata };
  static constexpr std::int64_t scale_block = 128;

  /// The epilogue's shape is the product's, and it does not use the element's index.
  FusedMatmul(Form kind, const Map& finish)
      : PrimitiveBase(finish.function()), form(kind), epilogue(finish) {}

  const char* name() const override { return "FusedMatmul"; }
  bool operator==(const FusedMatmul&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  /// The inputs that belong to the product, and come before the epilogue's.
  OperandSet<Operand> operands() const { return operands_of(form); }
  static OperandSet<Operand> operands_of(Form form);
  /// Runs the epilogue as a pass of its own, over sums that were stored.
  void finish(Backend& backend, const Array& sums, Arrays inputs, Arrays outputs) const;

  using Kernel = std::function<void(const FusedMatmul&, Arrays inputs, Arrays outputs)>;
  /// For a kernel that needs b in a's dtype: converts a slab of b's columns at a time, and hands it
  /// the product for those. Its outputs are not contiguous.
  void in_widened_slabs(Backend& backend, Arrays inputs, Arrays outputs,
                        const Kernel& kernel) const;

  Form form;
  Map epilogue;
  PackedShape packed;
  bool allows_tf32 = false;
  /// Whether FP8 tensor cores may keep the whole sum, in their reduced precision.
  bool accumulates_fast = false;
};

/// Whether a product's b must be widened to a's dtype.
inline bool is_narrower(DType b, DType a) { return b.itemsize() < a.itemsize(); }

/// How many columns of b, its last axis, to widen at a time. That is a multiple of any tile, and a
/// small part of a large b, unless a is so large that there is much to do for each.
std::int64_t columns_in_slab(const Array& a, const Array& b);

}  // namespace plait::detail
