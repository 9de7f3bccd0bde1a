#pragma once

#include "primitives/reduce.hpp"

namespace plait::detail {

/// [..., M, K] times [..., K, N], with the leading axes broadcast. Both have one dtype: `float16`,
/// `bfloat16`, `float32` or `float64`.
struct Matmul final : PrimitiveBase<Matmul> {
  Matmul(const char* function, DType result, bool tf32)
      : PrimitiveBase(function), dtype(result), allows_tf32(tf32) {}

  const char* name() const override { return "Matmul"; }
  bool operator==(const Matmul&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  /// The operands' dtype, or their compute type.
  DType dtype;
  bool allows_tf32;
};

/// As `Matmul`, with other operations for the sum and the product, on one real compute type.
struct SemiringMatmul final : PrimitiveBase<SemiringMatmul> {
  /// What takes the product's place in a distance between floats: |a - b|, or its square.
  enum class Gap : std::uint8_t { none, absolute, squared };

  SemiringMatmul(const char* function, Combine total, Combine term)
      : PrimitiveBase(function), sum(total), product(term) {}
  SemiringMatmul(const char* function, Combine total, Gap term)
      : PrimitiveBase(function), sum(total), product(Combine::add), gap(term) {}

  const char* name() const override { return "SemiringMatmul"; }
  bool operator==(const SemiringMatmul&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  /// Two different ones of `add`, `minimum` and `maximum`, but never a sum of minima. Or the sum
  /// of products of unsigned integers, or the sum of gaps, or the largest absolute one.
  Combine sum;
  Combine product;
  Gap gap = Gap::none;
};

/// The sizes and strides of a batched product.
struct MatmulShape {
  struct Steps {
    std::int64_t row;
    std::int64_t column;
  };
  enum Operand : std::uint8_t { left, right, result };

  /// Batch axes along which `b` stands still join the rows of `a` where its strides allow.
  MatmulShape(const Layout& a, const Layout& b, const Layout& output);

  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Steps a_steps;
  Steps b_steps;
  /// Over the three operands, in row-major order.
  Loop batch;
};

}  // namespace plait::detail
