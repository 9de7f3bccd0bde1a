#include <filesystem>
#include <fstream>

#include "devices.hpp"
#include "temporary_folder.hpp"

namespace {

namespace pl = plait;
using pl::Tensor;
using pl::Tensors;

PLAIT_SUITE_ON_DEVICES(Transforms);

Tensor cubes(const Tensor& x) { return (x * x * x).sum(); }

TEST_P(Transforms, TakeFunctionsOfOneTensor) {
  const Tensor x = tensor({1.0, 2.0});
  EXPECT_EQ(numbers(pl::grad(cubes)(x)), Numbers({3, 12}));
  EXPECT_EQ(numbers(pl::hessian(pl::checkpoint(cubes))(x)), Numbers({6, 0, 0, 12}));
  EXPECT_EQ(numbers(pl::jacobian([](const Tensor& a) { return a * a[0]; })(x)),
            Numbers({2, 0, 2, 1}));
}

TEST_P(Transforms, MapOverExamples) {
  const Tensor x = tensor({{1.0, 2.0}, {3.0, 4.0}});
  EXPECT_EQ(numbers(pl::vmap(pl::grad(cubes))(x)), Numbers({3, 12, 27, 48}));
  EXPECT_EQ(numbers(pl::vmap(cubes, {.in_axes = {1}})(x)), Numbers({28, 72}));
  const auto scaled = [](const Tensors& a) { return Tensors{a[0] * a[1]}; };
  const auto mapped = pl::vmap(scaled, {.in_axes = {0, std::nullopt}, .out_axes = {1}});
  EXPECT_EQ(numbers(mapped({x, tensor(2.0)})[0]), Numbers({2, 6, 4, 8}));
  EXPECT_THROW(mapped({x}), pl::ValueError);
}

TEST_P(Transforms, PassAuxiliaryResultsOn) {
  const Tensors x{tensor({1.0, 2.0})};
  const auto loss = [](const Tensors& a) { return pl::WithAux<Tensor>{cubes(a[0]), {-a[0]}}; };
  const auto [gradients, aux] = pl::grad(loss)(x);
  EXPECT_EQ(numbers(gradients[0]), Numbers({3, 12}));
  EXPECT_EQ(numbers(aux[0]), Numbers({-1, -2}));
  EXPECT_EQ(numbers(pl::value_and_grad(loss)(x).value.value), Numbers({9}));
  const auto hessian = pl::jacobian(pl::grad(loss), {.mode = "forward"})(x);
  EXPECT_EQ(numbers(hessian.value[0]), Numbers({6, 0, 0, 12}));
  EXPECT_EQ(numbers(hessian.aux[0]), Numbers({-1, -2}));
  EXPECT_EQ(numbers(pl::vjp(pl::grad(loss), x).value.pullback(x)[0]), Numbers({6, 24}));
}

TEST_P(Transforms, FollowHandlesThatAreRebound) {
  Tensor weight = tensor(1.0);
  const auto times = [&](const Tensor& x) { return x * weight; };
  const auto compiled = pl::compile(times);
  const auto fused = pl::fuse(times);
  Tensor state = tensor(0.0);
  const auto add = pl::compile([&](const Tensor& x) { return state = state + x; });
  for (const double value : {1.0, 2.0, 3.0}) {
    weight = tensor(value);
    EXPECT_EQ(compiled(tensor(1.0)).item<double>(), value);
    EXPECT_EQ(fused(tensor(1.0)).item<double>(), value);
    EXPECT_EQ(add(tensor(1.0)).item<double>(), value);
  }
  EXPECT_NE(add.explain().find("stores a new tensor outside its results"), std::string::npos);
}

TEST_P(Transforms, CompileOnceForEachValueOfANumber) {
  int traces = 0;
  const auto f = pl::compile([&](double scale, const Tensor& x, bool negates) {
    ++traces;
    return (negates ? -x : x) * scale;
  });
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(f(2, tensor(3.0), false).item<double>(), 6);
    EXPECT_EQ(f(2, tensor(4.0), true).item<double>(), -8);
    EXPECT_EQ(f(0.5, tensor(4.0), true).item<double>(), -2);
  }
  EXPECT_EQ(traces, 3);
}

TEST_P(Transforms, FollowFreezingAndUnusedResults) {
  const Tensor weight = tensor(0.0).set_requires_grad();
  const auto f = pl::compile([&](const Tensor& x) { return Tensors{x * weight, sqrt(weight)}; });
  f(tensor(2.0))[0].backward();
  EXPECT_EQ(weight.grad()->item<double>(), 2);
  weight.set_requires_grad(false);
  EXPECT_FALSE(f(tensor(2.0))[0].requires_grad());
}

TEST_P(Transforms, TakeFunctionsOfLists) {
  const auto f = [](const Tensors& x) { return cubes(x[0]) * x[1]; };
  const Tensors point{tensor(2.0), tensor(5.0)};
  const auto [value, gradients] = pl::value_and_grad(f, {.argnums = {-1, 0}})(point);
  EXPECT_EQ(numbers(pl::stack({value, gradients[0], gradients[1]})), Numbers({40, 8, 60}));
  EXPECT_EQ(numbers(pl::stack(pl::hvp(f, point, {tensor(1.0), tensor(0.0)}))), Numbers({60, 12}));
  EXPECT_THROW(pl::grad(f, {.argnums = {2}})(point), pl::IndexError);
  EXPECT_THROW(pl::grad(f, {.argnums = {1, -1}})(point), pl::ValueError);
}

TEST_P(Transforms, HooksAndCustomGradients) {
  const pl::Function rounded = pl::custom_gradient(
      [](const Tensors& x) { return Tensors{round(x[0])}; },
      [](const Tensors&, const Tensors&, const Tensors& cotangents) { return cotangents; });
  const Tensor x = tensor(0.4).set_requires_grad();
  const pl::Hook hook = x.register_hook([](const Tensor& gradient) { return gradient * 3; });
  rounded({x})[0].backward();
  hook.remove();
  rounded({x})[0].backward();
  EXPECT_EQ(x.grad().value_or(Tensor()).item<int>(), 4);
}

TEST_P(Transforms, CompileKeepsTheFunctionsForm) {
  const Tensor total = tensor(0.0);
  const auto add = pl::compile([&](const Tensor& a, const Tensor& b) { total += a * b; });
  const auto read = pl::compile([&] { return total * 2; });
  const auto swap = pl::compile([](const Tensors& x) { return Tensors{x[1] + 0, x[0] + 0}; });
  for (int i = 1; i <= 3; ++i) add(tensor(2.0), tensor(1.0 * i));
  EXPECT_EQ(read().item<int>(), 24);
  EXPECT_EQ(numbers(pl::stack(swap({total, read()}))), Numbers({24, 12}));
  EXPECT_NE(add.explain().find("Map(multiply + operator+=)"), std::string::npos) << add.explain();
}

TEST_P(Transforms, AGraphWritesToTheTensorsThatItMade) {
  const Tensor x = tensor({1.0, 2.0});
  Tensor y;
  const pl::Graph graph = pl::capture([&] { y = cubes(x); });
  x.assign(3);
  EXPECT_EQ(y.item<int>(), 9);
  graph.replay();
  EXPECT_EQ(y.item<int>(), 54);
}

TEST_P(Transforms, ScopesEndWithTheirBlocks) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder / "profile.json";
  pl::empty_cache(device());
  {
    const auto profile = pl::profile(path);
    cubes(tensor(1.0));
    const auto frozen = pl::freeze_allocations(device());
    EXPECT_THROW(pl::empty({1 << 20}, {.device = device()}), pl::MemoryError);
  }
  EXPECT_NO_THROW(pl::empty({1 << 20}, {.device = device()}));
  std::string trace;
  std::getline(std::ifstream(path), trace, '\0');
  EXPECT_NE(trace.find(R"("name":"multiply")"), std::string::npos);
}

}  // namespace
