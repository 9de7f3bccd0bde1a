#include "devices.hpp"

namespace {

namespace pl = plait;
using pl::Tensor;

PLAIT_SUITE_ON_DEVICES(Quant);

TEST_P(Quant, ScalesAreNumbersOrTensors) {
  const Tensor x = tensor({{127.0, 1.0}, {254.0, -4.0}});
  const auto [q, scale] = pl::quant::quantize(x, pl::int8, {.block = {{1, -1}}});
  EXPECT_EQ(numbers(scale), Numbers({1, 2}));
  EXPECT_EQ(numbers(pl::quant::dequantize(q, scale, pl::float32)), numbers(x));
  EXPECT_EQ(pl::quant::int8_matmul(q, q).dtype(), pl::int32);

  const Tensor second = tensor({{0}, {1}}).astype(pl::int8);
  EXPECT_EQ(numbers(pl::quant::int8_matmul(q, second, {.scale_a = scale, .scale_b = 3})),
            Numbers({3, -12}));
  const Tensor eight_bits = second.astype(pl::float8_e4m3fn);
  EXPECT_EQ(pl::quant::fp8_matmul(eight_bits.T(), eight_bits, {.scale_b = 0.5}).item<double>(),
            0.5);
}

TEST_P(Quant, LinearTakesASparseWeight) {
  const pl::sparse::Sparse24 w = pl::sparse::prune_2_4(tensor({{1.0, -5.0, 0.0, 7.0}}));
  const Tensor x = tensor({1.0, 2.0, 3.0, 4.0});
  EXPECT_EQ(pl::sparse::matmul_2_4(x, w, {.scale_w = 2}).item<double>(), 36);
  w.values().set_requires_grad();
  pl::nn::linear(x, w, tensor({1.0}), {.activation = "relu"}).sum().backward();
  EXPECT_EQ(numbers(w.values().grad().value_or(x)), Numbers({2, 4}));
  EXPECT_THROW(pl::sparse::Sparse24(w.values(), w.metadata(), {1, 6}), pl::ValueError);
}

TEST_P(Quant, ProductsTakeBlocksOrAPackedWeight) {
  const Tensor blocks = pl::full({2, 3, 32}, 127.0, {.device = device()}).astype(pl::quant::q8_0);
  const pl::nn::PackedWeight matrix = pl::nn::pack(blocks[0]);
  EXPECT_EQ(matrix.shape(), pl::Shape({3, 32}));
  EXPECT_EQ(matrix.to_device({}).astype(pl::quant::q8_0).tobytes(), blocks[0].tobytes());
  EXPECT_EQ(pl::nn::embedding(tensor(2), matrix, {.dtype = pl::float16}).dtype(), pl::float16);

  const Tensor x = pl::ones({1, 32}, {.device = device()}).set_requires_grad();
  const Tensor y = pl::nn::linear(x, matrix, {}, {.activation = "relu"}).sum();
  EXPECT_NEAR(y.item<double>(), 3 * 32 * 127, 1);
  y.backward();
  EXPECT_EQ(numbers(x.grad().value_or(x)), Numbers(32, 3 * 127));
  EXPECT_EQ(numbers(pl::nn::expert_linear(-x, blocks, tensor({{1}}), {}, {.activation = "relu"})),
            Numbers(3, 0));
}

TEST_P(Quant, CheckpointsTakeOptions) {
  const Tensor codes = tensor({{0, 1, 2, 3}}).astype(pl::uint8);
  const auto weight = pl::quant::from_groups(codes, tensor({{1.0, 4.0}}), {.zeros = 1, .bits = 2});
  EXPECT_EQ(numbers(weight.astype(pl::float32)), Numbers({-1, 0, 4, 8}));
  EXPECT_EQ(pl::nn::PackedWeight::from_state_dict(weight.state_dict()).nbytes(), weight.nbytes());
  EXPECT_THROW(pl::quant::from_gptq(codes, codes, codes, {.bits = 3}), pl::TypeError);
}

TEST_P(Quant, ACompiledFunctionSeesItsWeightReplaced) {
  const auto filled = [&](double value) {
    return pl::nn::pack(pl::full({1, 32}, value, {.device = device()}).astype(pl::quant::q8_0));
  };
  const pl::nn::PackedWeight first = filled(127);
  pl::nn::PackedWeight weight = first;
  const auto row = pl::compile(
      [&](const pl::Tensors& ids) { return pl::Tensors{pl::nn::embedding(ids[0], weight)}; });
  EXPECT_EQ(numbers(row({tensor(0)})[0]), Numbers(32, 127));
  weight = filled(254);
  EXPECT_EQ(numbers(row({tensor(0)})[0]), Numbers(32, 254));
}

TEST_P(Quant, EachTokenChoosesItsExperts) {
  const Tensor weight = tensor({2.0, 3.0, 5.0}).reshape({3, 1, 1});
  EXPECT_EQ(
      numbers(pl::nn::expert_linear(tensor({{1.0}, {10.0}}), weight, tensor({{2, 0}, {1, -1}}))),
      Numbers({5, 2, 30, 50}));
}

}  // namespace
