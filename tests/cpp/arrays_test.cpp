// How shapes, statistics, distances and pooling are spelled in C++.

#include "devices.hpp"

namespace {

using namespace plait;

PLAIT_SUITE_ON_DEVICES(Arrays);

TEST_P(Arrays, PadTakesEachFormOfWidths) {
  const Tensor x = tensor({{1, 2}});
  EXPECT_EQ(pad(x, 1).shape(), Shape({3, 4}));
  EXPECT_EQ(pad(x, {1, 2}).shape(), Shape({4, 5}));
  EXPECT_EQ(numbers(pad(x, {{0, 0}, {1, 2}}, {.mode = "wrap"})), Numbers({2, 1, 2, 1, 2}));
  EXPECT_EQ(numbers(pad(x[0], 1, {.constant_values = 7})), Numbers({7, 1, 2, 7}));
  EXPECT_EQ(numbers(pad(x[0], 1, {.constant_values = NestedList{7, 8}})), Numbers({7, 1, 2, 8}));
}

TEST_P(Arrays, WindowsAndDiagonals) {
  const Tensor x = tensor({1, 2, 3, 4, 5});
  EXPECT_EQ(numbers(sliding_window(x, {2}, {.step = {3}})), Numbers({1, 2, 4, 5}));
  EXPECT_EQ(numbers(as_strided(x, {2}, {-2}, {.offset = 3})), Numbers({4, 2}));
  EXPECT_EQ(numbers(diag(diagflat(x, {.k = 1}), {.k = 1})), numbers(x));
  EXPECT_THROW(as_strided(x, {6}, {1}), ValueError);
}

TEST_P(Arrays, Products) {
  const Tensor a = tensor({{1.0, 2.0}, {3.0, 4.0}});
  EXPECT_EQ(einsum("ij,ji", {a, a}).item<double>(), 29);
  EXPECT_EQ(numbers(kron(a[0], a[1])), Numbers({3, 4, 6, 8}));
  EXPECT_EQ(message_of<ValueError>([&] { einsum("ij->k", {a}); }),
            "einsum: in \"ij->k\", no operand has the result's 'k'");
}

TEST_P(Arrays, Scatters) {
  const Tensor indices = tensor({0, 2, 0});
  const Tensor values = tensor({1.0, 2.0, 5.0});
  EXPECT_EQ(numbers(scatter_reduce(values, indices, values, 0, "mean", {.include_self = false})),
            Numbers({3, 2, 2}));
  EXPECT_EQ(numbers(bincount(indices, {.weights = values, .minlength = 4})), Numbers({6, 0, 2, 0}));
}

TEST_P(Arrays, Statistics) {
  const Tensor x = tensor({{1.0, 2.0, 6.0}, {2.0, 2.0, 5.0}});
  EXPECT_EQ(numbers(median(x, {.axis = 0})), Numbers({1.5, 2, 5.5}));
  EXPECT_EQ(quantile(x, 1).shape(), Shape());
  EXPECT_EQ(numbers(quantile(x, {0.1, 0.9}, {.method = "higher"})), Numbers({2, 6}));
  EXPECT_EQ(percentile(x, tensor(10)).item<double>(), 1.5);
  const auto [commonest, count] = mode(x, {.axis = Axes()});
  EXPECT_EQ(numbers(stack({commonest, count})), Numbers({2, 3}));
  EXPECT_NEAR(skew(x[1]).item<double>(), 0.707107, 1e-6);
  EXPECT_NEAR(kurtosis(x[1], {.fisher = false}).item<double>(), 1.5, 1e-6);
  EXPECT_EQ(numbers(cov(x[0], {.y = x[1]})), Numbers({7, 4.5, 4.5, 3}));
  EXPECT_NEAR((corrcoef(x)[{0, 1}].item<double>()), 0.981981, 1e-6);
  EXPECT_EQ(numbers(histogram(x, 2, {.range = std::pair(0.0, 4.0)}).hist), Numbers({1, 3}));
  EXPECT_EQ(numbers(histogram(x, tensor({0, 5, 6})).hist), Numbers({4, 2}));
}

TEST_P(Arrays, Distances) {
  const Tensor points = tensor({{0.0, 0.0}, {3.0, 4.0}});
  EXPECT_EQ(numbers(spatial::squareform(spatial::pdist(points))), Numbers({0, 5, 5, 0}));
  EXPECT_EQ(numbers(spatial::cdist(points, points, {.metric = "minkowski", .p = 1})),
            Numbers({0, 7, 7, 0}));
}

TEST_P(Arrays, Pooling) {
  const Tensor x = tensor({{{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}}});
  EXPECT_EQ(numbers(nn::max_pool2d(x, {2}, {.stride = Dims{1}})), Numbers({5, 6}));
  EXPECT_EQ(numbers(nn::avg_pool2d(x, {2}, {.padding = {0, 0, 1, 0}})), Numbers({1.25, 4}));
}

TEST_P(Arrays, OneIntegerServesForAList) {
  const Tensor x = tensor({{{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}}});
  EXPECT_EQ(numbers(nn::max_pool2d(x, 2, {.stride = 1})), Numbers({5, 6}));
  EXPECT_EQ(numbers(roll(x, 1)), Numbers({6, 1, 2, 3, 4, 5}));
  EXPECT_EQ(x.reshape(-1).shape(), Shape({6}));
  const Tensor weight = ones({1, 1, 1, 1}, {.device = device()});
  EXPECT_EQ(nn::conv2d(x, weight, {}, {.stride = 2, .padding = 1}).shape(), Shape({1, 2, 3}));
  EXPECT_EQ(nn::conv2d(x, weight, {}, {.padding = 0}).shape(), x.shape());
}

TEST(Options, AnOptionalListIsWrittenAsItsItems) {
  const auto shape = [](const random::DrawOptions& options) { return options.shape; };
  const std::vector<std::int64_t> sizes{64, 8};
  EXPECT_EQ(shape({.shape = {64, 8}}), Shape({64, 8}));
  EXPECT_EQ(shape({.shape = {{64, 8}}}), shape({.shape = sizes}));
  EXPECT_EQ(shape({.shape = {sizes.size(), 1}}), Shape({2, 1}));
  EXPECT_EQ(shape({.shape = 0}), Shape({0}));
  EXPECT_EQ(shape({.shape = {{3}}}), Shape({3}));
  EXPECT_EQ(shape({.shape = Shape()}), Shape());
  EXPECT_EQ(shape({.shape = {}}), std::nullopt);
}

}  // namespace
