#pragma once

#include <cstdint>
#include <optional>

#include "plait/plait.hpp"

/// How a network multiplies by its matrices.
enum class WeightFormat : std::uint8_t {
  plain,
  /// These three keep only a compressed copy. FP8 and `int8` have a scale for each row, and
  /// quantize their input likewise.
  fp8,
  int8,
  two_of_four,
  /// These two keep the `float32` weight to train, and compress it at each use.
  fp8_training,
  two_of_four_training,
};

/// A linear layer.
class Dense {
 public:
  /// `weight` is [in, out].
  Dense(const plait::Tensor& weight, plait::Tensor bias, WeightFormat format);

  /// The only activation is `"gelu_tanh"`.
  plait::Tensor operator()(const plait::Tensor& x, const plait::nn::LinearOptions& options) const;

  /// The bytes of the compressed copy, or 0 if the layer uses the weight itself.
  std::int64_t compressed_bytes() const;

 private:
  plait::Tensor eight_bit_product(const plait::Tensor& x) const;

  WeightFormat format_;
  /// [in, out], and perhaps quantized.
  plait::Tensor weight_;
  plait::Tensor scale_;
  std::optional<plait::sparse::Sparse24> pruned_;
  plait::Tensor bias_;
};
