#include "devices.hpp"

namespace plait {
namespace {

PLAIT_SUITE_ON_DEVICES(Normalization);

void expect_near(const Tensor& x, const Numbers& expected) {
  const Numbers actual = numbers(x);
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], expected[i], 1e-6);
}

TEST_P(Normalization, AddedNormsGiveTheNormAndTheSum) {
  const Tensor x = tensor({1.0, -9.0});
  const Tensor residual = tensor({0.0, 2.0});
  const auto [normed, total] = nn::add_rms_norm(x, residual, tensor({5.0, 1.0}), {.eps = 0});
  expect_near(normed, {1, -1.4});
  EXPECT_EQ(numbers(total), Numbers({1, -7}));
  expect_near(nn::add_layer_norm(x, residual, {}, tensor({2.0, 2.0}), {.eps = 0}).normed, {3, 1});
}

TEST_P(Normalization, ASinkTakesItsShare) {
  const Tensor logits = zeros({1, 1, 1, 3}, {.device = device()});
  expect_near(nn::softmax_with_sinks(logits, tensor({0.0})), {0.25, 0.25, 0.25});
}

TEST_P(Normalization, BatchNormUpdatesItsRunningStatistics) {
  const Tensor average = tensor({0.0});
  const Tensor variance = tensor({2.0});
  const Tensor x = tensor({1.0, 5.0}).reshape({2, 1});
  expect_near(
      nn::batch_norm(x, average, variance, {}, {}, {.training = true, .momentum = 0.5, .eps = 0}),
      {-1, 1});
  expect_near(average, {1.5});
  expect_near(variance, {5});
}

}  // namespace
}  // namespace plait
