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

/// A linear layer whose weight is [in, out], as in GPT-2's checkpoints.
class Dense : public plait::nn::Module {
 public:
  /// The weight starts normal, and the bias as zeros.
  Dense(std::int64_t in, std::int64_t out, double deviation, plait::Device device);
  void visit(const plait::nn::Visitor& v) override;

  /// Changes a plain layer's format.
  void use(WeightFormat format);

  /// The only activation is `"gelu_tanh"`.
  plait::Tensor operator()(const plait::Tensor& x, const plait::nn::LinearOptions& options) const;

  /// The bytes of a 2:4 weight, which is not in the layer's state.
  std::int64_t pruned_bytes() const { return pruned_ ? pruned_->nbytes() : 0; }

 private:
  plait::Tensor eight_bit_product(const plait::Tensor& x) const;

  WeightFormat format_ = WeightFormat::plain;
  /// [in, out], and perhaps quantized.
  plait::Tensor weight_;
  plait::Tensor scale_;
  std::optional<plait::sparse::Sparse24> pruned_;
  plait::Tensor bias_;
};
