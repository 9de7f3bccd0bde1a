#include "devices.hpp"

namespace {

namespace pl = plait;
namespace nn = plait::nn;
using pl::Tensor;
using pl::Tensors;

PLAIT_SUITE_ON_DEVICES(Layers);

struct TwoHeads : nn::Module {
  TwoHeads() { heads[1].weight = heads[0].weight; }

  void visit(const nn::Visitor& v) override {
    v("body", body);
    v("heads", heads);
    v("shift", shift, nn::Role::buffer);
    v("scale", scale);
  }
  Tensor operator()(const Tensor& x) const {
    const Tensor hidden = body(x);
    return (heads[0](hidden) + heads[1](hidden)) * scale + shift;
  }

  nn::Sequential body{nn::Linear(2, 4), nn::sigmoid, nn::Dropout(1)};
  std::vector<nn::Linear> heads{nn::Linear(4, 1), nn::Linear(4, 1, {.bias = false})};
  Tensor shift = pl::zeros({1});
  float scale = 1;
};

TEST_P(Layers, NameTheirMembersAndKeepTiesWhenMoved) {
  TwoHeads net;
  net.to_device(device()).astype(pl::bfloat16);
  std::vector<std::string> names;
  for (const auto& [name, parameter] : net.named_parameters()) names.push_back(name);
  EXPECT_EQ(names, std::vector<std::string>(
                       {"body.0.weight", "body.0.bias", "heads.0.weight", "heads.0.bias"}));
  EXPECT_EQ(net.state_dict().size(), 6U);
  EXPECT_EQ(net.shift.device(), device());
  EXPECT_EQ(net.body.at<nn::Linear>(0).weight.dtype(), pl::bfloat16);
  EXPECT_THROW(net.body.at<nn::Linear>(1), pl::IndexError);
}

TEST_P(Layers, AreFollowedBetweenModesByCompiledFunctions) {
  nn::Sequential net{nn::Dropout(1)};
  const Tensor x = tensor({3.0});
  const auto run = pl::compile([&] { return net(x); });
  const auto evaluate = pl::compile([&] {
    net.eval();
    return net(x);
  });
  for (int round = 0; round < 2; ++round) {
    net.train();
    EXPECT_EQ(run().item<int>(), 0);
    EXPECT_EQ(evaluate().item<int>(), 3);
    EXPECT_FALSE(net.training());
    EXPECT_EQ(run().item<int>(), 3);
  }
}

TEST_P(Layers, AreArgumentsAndResultsOfCompiledFunctions) {
  int traces = 0;
  const auto run = pl::compile([&](const TwoHeads& net, const Tensor& x) {
    ++traces;
    return std::pair(net(x), net);
  });
  const Tensor x = tensor({1.0, 2.0});
  const auto expect_as_eager = [&](const TwoHeads& net, int count) {
    const auto [y, returned] = run(net, x);
    EXPECT_NEAR(y.item<double>(), net(x).item<double>(), 1e-5);
    EXPECT_EQ(returned(x).item<double>(), net(x).item<double>());
    EXPECT_EQ(returned.parameters().size(), 4U);
    EXPECT_EQ(traces, count);
  };
  TwoHeads net;
  net.to_device(device());
  expect_as_eager(net, 1);
  net.eval();
  expect_as_eager(net, 2);
  TwoHeads other = net;
  other.body.at<nn::Linear>(0) = nn::Linear(2, 4, {.device = device()});
  other.eval();
  expect_as_eager(other, 2);
  other.scale = 3;
  expect_as_eager(other, 3);
}

TEST_P(Layers, RunAgainInTheirFirstModeUnderCheckpoint) {
  nn::Dropout dropout(1);
  const Tensor x = tensor({3.0}).set_requires_grad();
  const Tensor y =
      pl::checkpoint(pl::UnaryFunction([&](const Tensor& own) { return dropout(own); }))(x);
  dropout.eval();
  y.backward();
  EXPECT_EQ(x.grad().value_or(Tensor()).item<int>(), 0);
}

TEST_P(Layers, AreFunctionsOfTheirParameters) {
  TwoHeads net;
  net.to_device(device()).eval();
  const Tensor x = tensor({1.0, 2.0});
  const auto loss = [&](const Tensors& parameters) {
    TwoHeads own = net;
    own.set_parameters(parameters);
    return own(x).sum();
  };
  const Tensors gradients = pl::grad(loss, {.argnums = {2}})(net.parameters());
  net(x).backward();
  EXPECT_EQ(numbers(gradients[0]), numbers(net.heads[0].weight.grad().value_or(Tensor())));
}

TEST_P(Layers, TrainInGroupsWithStateByName) {
  nn::Linear line(1, 1, {.device = device()});
  pl::optim::Adam optimizer(nn::NamedParameters{{"weight", line.weight}}, {.lr = 0.2});
  optimizer.add_param_group(nn::NamedParameters{{"bias", line.bias.value_or(Tensor())}},
                            {.lr = 0.1});
  const auto schedule = pl::optim::schedules::cosine(0.2, 200);
  const Tensor x = pl::linspace(-1, 1, 16, {.device = device()}).reshape({16, 1});
  const auto step = pl::compile([&] {
    optimizer.zero_grad();
    square(line(x) - (3 * x - 2)).mean().backward();
    optimizer.step({.skip_nonfinite = true});
  });
  for (int i = 0; i < 200; ++i) {
    optimizer.set_lr(schedule(i));
    step();
  }
  EXPECT_NEAR(line(tensor({1.0})).item<double>(), 1, 1e-2);
  EXPECT_EQ(optimizer.lr(1), optimizer.lr() / 2);
  EXPECT_EQ(optimizer.state_dict().at("bias.step").item<int>(), 200);
}

}  // namespace
