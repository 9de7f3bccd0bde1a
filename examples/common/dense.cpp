#include "dense.hpp"

namespace pl = plait;
using pl::Tensor;

namespace {

pl::quant::Quantized quantize_rows(const Tensor& x, pl::DType dtype) {
  return pl::quant::quantize(x, dtype, {.block = {1, -1}});
}

}  // namespace

Dense::Dense(std::int64_t in, std::int64_t out, double deviation, pl::Device device)
    : weight_(pl::random::normal(0, deviation, {.shape = {in, out}, .device = device})
                  .set_requires_grad()),
      bias_(pl::zeros({out}, {.device = device}).set_requires_grad()) {}

void Dense::visit(const pl::nn::Visitor& v) {
  v("weight", weight_);
  v("bias", bias_);
  v("scale", scale_, pl::nn::Role::buffer);
  v("format", format_);
}

void Dense::use(WeightFormat format) {
  format_ = format;
  if (format == WeightFormat::fp8 || format == WeightFormat::int8) {
    const auto [q, scale] = quantize_rows(
        weight_.detach().T(), format == WeightFormat::fp8 ? pl::float8_e4m3fn : pl::int8);
    weight_ = q.T();
    scale_ = scale.T();
  } else if (format == WeightFormat::two_of_four) {
    pruned_ = pl::sparse::prune_2_4(std::exchange(weight_, {}).detach().T());
  }
}

Tensor Dense::operator()(const Tensor& x, const pl::nn::LinearOptions& options) const {
  if (pruned_) return pl::nn::linear(x, *pruned_, bias_, options);
  if (format_ == WeightFormat::plain) return pl::nn::linear(x, weight_.T(), bias_, options);
  if (format_ == WeightFormat::two_of_four_training) {
    return pl::nn::linear(x, pl::sparse::prune_2_4(weight_.T()), bias_, options);
  }
  Tensor y = eight_bit_product(x);
  if (options.activation) y = pl::nn::gelu(y, {.approximate = true});
  return options.residual ? y + *options.residual : y;
}

Tensor Dense::eight_bit_product(const Tensor& x) const {
  if (format_ == WeightFormat::fp8_training) return pl::quant::fp8_linear(x, weight_.T(), bias_);
  const auto [q, scale] = quantize_rows(x, weight_.dtype());
  if (format_ == WeightFormat::int8) {
    return pl::quant::int8_matmul(q, weight_, {scale, scale_, x.dtype(), bias_});
  }
  return pl::quant::fp8_matmul(q, weight_, {scale, scale_, x.dtype(), bias_});
}
