#include <numbers>

#include "devices.hpp"

namespace {

namespace pl = plait;
using pl::Tensor;

PLAIT_SUITE_ON_DEVICES(Gates);

TEST_P(Gates, TakeTheirOptionsByName) {
  const Tensor x = tensor({-2.0, 3.0});
  EXPECT_EQ(numbers(pl::nn::gated(x, x, {.activation = "relu"})), Numbers({0, 9}));
  EXPECT_EQ(numbers(pl::nn::leaky_relu(x, {.negative_slope = 0.5})), Numbers({-1, 3}));
  EXPECT_EQ(numbers(pl::nn::clamped_swiglu_interleaved(x, {.alpha = 0, .limit = 2})),
            Numbers({-3}));
  EXPECT_EQ(numbers(pl::nn::dropout(x, 1, {.generator = pl::random::Generator(0)})),
            Numbers({0, 0}));
  EXPECT_EQ(numbers(pl::nn::one_hot(tensor({1}), {.num_classes = 3})), Numbers({0, 1, 0}));
  EXPECT_THROW(pl::nn::gated(x, x, {.activation = "swish"}), pl::ValueError);
}

TEST_P(Gates, RopeTurnsTheFirstChannelTowardsTheSecond) {
  const Tensor x = tensor({1.0, 0.0, 5.0}).reshape({1, 1, 3});
  const Numbers turned = numbers(
      pl::nn::rope(x, tensor({1}), {.frequencies = tensor({std::numbers::pi / 2}), .scale = 2}));
  EXPECT_NEAR(turned[0], 0, 1e-6);
  EXPECT_NEAR(turned[1], 2, 1e-6);
  EXPECT_EQ(turned[2], 5);
}

TEST_P(Gates, SgdStepsThroughTheCommonInterface) {
  const Tensor weight = tensor({1.0}).set_requires_grad();
  pl::optim::SGD sgd({weight}, {.lr = 0.5, .momentum = 0.5});
  pl::optim::Optimizer& optimizer = sgd;
  weight.set_grad(tensor({1.0}));
  optimizer.step();
  optimizer.step();
  EXPECT_EQ(weight.item<double>(), -0.25);
}

}  // namespace
