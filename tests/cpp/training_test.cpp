#include <thread>

#include "devices.hpp"

namespace {

namespace pl = plait;
using pl::Tensor;
using pl::Tensors;

PLAIT_SUITE_ON_DEVICES(Training);

TEST_P(Training, FitsALine) {
  const Tensor x = pl::linspace(-1, 1, 64, {.device = device()}).reshape({64, 1});
  const Tensor weight = tensor({{0.0}}).set_requires_grad();
  const Tensor bias = tensor({0.0}).set_requires_grad();
  pl::optim::AdamW optimizer({weight, bias}, {.lr = 0.1, .weight_decay = 0});
  for (int step = 0; step < 300; ++step) {
    optimizer.zero_grad();
    square(pl::nn::linear(x, weight, bias) - (3 * x - 2)).mean().backward();
    optimizer.step();
  }
  EXPECT_NEAR(weight.item<double>(), 3, 1e-3);
  EXPECT_NEAR(bias.item<double>(), -2, 1e-3);
}

TEST_P(Training, FusesLambdasOfOneResultOrSeveral) {
  const auto product = pl::fuse([](const Tensor& a, const Tensor& b) { return a * b + 1; });
  const auto both = pl::fuse([](const Tensor& a) { return Tensors{a + 1, a * a}; });
  const Tensor x = tensor({2.0, 3.0}).set_requires_grad();
  const Tensor y = product(x, both(x)[1]);
  y.sum().backward();
  EXPECT_EQ(numbers(y), Numbers({9, 28}));
  EXPECT_EQ(numbers(x.grad().value_or(Tensor())), Numbers({12, 27}));
  EXPECT_THROW(pl::fuse([](const Tensor& a) { return a.sum(); })(x), pl::ValueError);
}

TEST_P(Training, NestsForwardOverReverse) {
  const auto cube = [](const Tensors& x) { return Tensors{x[0] * x[0] * x[0]}; };
  const auto slope = [&](const Tensors& x) { return pl::vjp(cube, x).pullback({tensor(1.0)}); };
  const auto [first, second] = pl::jvp(slope, {tensor(5.0)}, {tensor(1.0)});
  EXPECT_EQ(first[0].item<double>(), 75);
  EXPECT_EQ(second[0].item<double>(), 30);
}

TEST_P(Training, ScopesAreUndoneAndPerThread) {
  const pl::Stream stream(device());
  const pl::Stream original = pl::Stream::current(device());
  {
    const auto frozen = pl::no_grad();
    const pl::StreamScope scope(stream);
    EXPECT_FALSE(pl::is_grad_enabled());
    EXPECT_EQ(pl::Stream::current(device()), stream);
    std::jthread([&] {
      EXPECT_TRUE(pl::is_grad_enabled());
      EXPECT_EQ(pl::Stream::current(device()), original);
    }).join();
  }
  EXPECT_TRUE(pl::is_grad_enabled());
  EXPECT_EQ(pl::Stream::current(device()), original);
}

TEST(LongChains, NeedNoRecursionInBackwardOrInDestructors) {
  const Tensor x = pl::zeros({}).set_requires_grad();
  Tensor y = x;
  for (int i = 0; i < 1'000'000; ++i) y = y + x;
  y.backward();
  EXPECT_EQ(x.grad().value_or(Tensor()).item<int>(), 1'000'001);
}

}  // namespace
