// What `compile` takes and returns in C++.

#include <map>

#include "devices.hpp"

namespace {

using namespace plait;

PLAIT_SUITE_ON_DEVICES(Compile);

template <class F>
constexpr bool is_compilable = detail::Compilable<F>;

struct Pinned {
  const Tensor x;
};
struct Borrowed {
  const Tensor& x;
};

static_assert(is_compilable<linalg::SvdResult (*)(const Tensor&)>);
static_assert(is_compilable<decompose::Tucker (*)(Tensor, const decompose::HosvdOptions&)>);
static_assert(is_compilable<sparse::linalg::SolveResult (*)(std::vector<bool>, DType, Device)>);
static_assert(!is_compilable<decltype([](const auto& x) { return x; })>);
static_assert(!is_compilable<Tensor (*)(Tensor&)>);
static_assert(!is_compilable<Tensor (*)(const Tensor*)>);
static_assert(!is_compilable<Tensor (*)(std::span<const Tensor>)>);
static_assert(!is_compilable<Tensor (*)(const Operand&)>);
static_assert(!is_compilable<Tensor (*)(Pinned)> && !is_compilable<Tensor (*)(Borrowed)>);
static_assert(!is_compilable<const Tensor& (*)(const Tensor&)>);
static_assert(!is_compilable<VjpResult (*)(const Tensor&)>);

TEST_P(Compile, TakesAnyMixOfTrees) {
  struct Block {
    Tensor weight;
    std::optional<Tensor> bias;
    std::string activation;
  };
  int traces = 0;
  const auto f = compile([&](const Tensor& x, const Tensors& terms, const Block& block,
                             const std::map<std::string, Tensor>& named) {
    ++traces;
    Tensor y = x * block.weight + named.at("shift");
    for (const Tensor& term : terms) y = y + term;
    if (block.bias) y = y + *block.bias;
    return block.activation == "relu" ? nn::relu(y) : y;
  });
  const auto call = [&](double x, const Tensors& terms, const Block& block) {
    return f(tensor(x), terms, block, {{"shift", tensor(100.0)}}).item<double>();
  };
  EXPECT_EQ(call(1, {tensor(2.0)}, {tensor(3.0), {}, ""}), 105);
  EXPECT_EQ(call(2, {tensor(4.0)}, {tensor(5.0), {}, ""}), 114);
  EXPECT_EQ(traces, 1);
  // The same number of tensors, nested in another way.
  EXPECT_EQ(call(2, {}, {tensor(-60.0), tensor(5.0), ""}), -15);
  EXPECT_EQ(call(2, {}, {tensor(-60.0), tensor(5.0), "relu"}), 0);
  EXPECT_EQ(traces, 3);
}

TEST_P(Compile, ReturnsStructsPairsAndTuples) {
  int traces = 0;
  const auto f = compile([&](const Tensor& x, std::int64_t k) {
    ++traces;
    return std::tuple(topk(x, k), std::pair(Tensors{x + 1}, Tensor()), x.ndim());
  });
  const auto [first, rest, axes] = f(tensor({1.0, 3.0, 2.0}), 2);
  const TopkResult second = std::get<0>(f(tensor({6.0, 4.0, 5.0}), 2));
  EXPECT_EQ(numbers(first.values), Numbers({3, 2}));
  EXPECT_EQ(numbers(second.indices), Numbers({0, 2}));
  EXPECT_EQ(numbers(rest.first[0]), Numbers({2, 4, 3}));
  EXPECT_FALSE(rest.second.defined());
  EXPECT_EQ(axes, 1);
  EXPECT_EQ(traces, 1);
}

TEST_P(Compile, IsAlsoAFunctionOfAList) {
  const Compiled f = compile([](const Tensor& a, const Tensor& b) { return a - b; });
  EXPECT_EQ(f({tensor(3.0), tensor(1.0)})[0].item<double>(), 2);
  EXPECT_THROW(f({tensor(3.0)}), TypeError);
}

TEST_P(Compile, AScalarIsTracedAgainOnlyIfItIsRead) {
  int traces = 0;
  const auto f = compile([&](const Tensor& x, Scalar scale, Scalar limit) {
    ++traces;
    return limit.to<double>() > 0 ? x * scale : x + scale;
  });
  for (const double scale : {0.5, 2.0, -1.0})
    EXPECT_EQ(f(tensor(4.0), scale, 1.0).item<double>(), 4 * scale);
  EXPECT_EQ(traces, 1);
  EXPECT_EQ(f(tensor(4.0), 2.0, -1.0).item<double>(), 6);
  EXPECT_EQ(f(tensor(4), 2, 1).dtype(), int64);

  const auto echo = compile([](Scalar x) { return x; });
  for (const double x : {1.5, 2.5}) EXPECT_EQ(echo(x).to<double>(), x);
}

TEST_P(Compile, WarnsOnceWhichArgumentKeepsChanging) {
  const auto identity = [](bool /*flag*/, const Tensor& x) { return x + 0; };
  EXPECT_THROW(compile(identity, {.max_signatures = 0}), ValueError);
  const auto f = compile(identity, {.max_signatures = 2});
  testing::internal::CaptureStderr();
  for (int length = 1; length < 7; ++length) f(true, zeros(length, {.device = device()}));
  const std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(printed, '\n'), 1);
  EXPECT_NE(printed.find("traced 3 times, last since argument 1 changed from float32 [2]"),
            std::string::npos);
}

}  // namespace
