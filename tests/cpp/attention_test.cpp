#include <limits>

#include "devices.hpp"

namespace {

namespace pl = plait;
using pl::Tensor;

PLAIT_SUITE_ON_DEVICES(Attention);

/// All scores are equal and each value is its key's number, so a query gives the mean of the
/// numbers that it sees.
Numbers means_on(pl::Device device, const pl::nn::AttentionOptions& options) {
  const Tensor keys = pl::arange(4, {.dtype = pl::float32, .device = device}).reshape({1, 1, 4, 1});
  return numbers(pl::nn::attention(keys * 0, keys, keys, options));
}

TEST_P(Attention, AWindowIsANumberOrHasTwoSides) {
  const std::optional<std::int64_t> maybe = 2;
  EXPECT_EQ(means_on(device(), {.causal = true, .window = 2}), Numbers({0, 0.5, 1.5, 2.5}));
  EXPECT_EQ(means_on(device(), {.causal = true, .window = maybe}), Numbers({0, 0.5, 1.5, 2.5}));
  EXPECT_EQ(means_on(device(), {.window = pl::nn::Window(0, 1)}), Numbers({0.5, 1.5, 2.5, 3}));
  EXPECT_THROW(means_on(device(), {.window = 2}), pl::ValueError);
}

TEST_P(Attention, AScoreFunctionIndexesWhatItCaptures) {
  const Tensor groups = tensor({0, 1, 1, 0});
  const Tensor gains = tensor({0.0, 0.0, 4.0, 0.0}) - 1;
  const auto within_group = [&](const Tensor& score, const Tensor& /*batch*/,
                                const Tensor& /*head*/, const Tensor& query, const Tensor& key) {
    return pl::where(groups[query] == groups[key], score * gains[key],
                     -std::numeric_limits<double>::infinity());
  };
  EXPECT_EQ(means_on(device(), {.causal = true, .score = within_group}), Numbers({0, 1, 1.5, 1.5}));
}

TEST_P(Attention, PagesTakeScalesAsNumbersOrTensors) {
  const Tensor pages =
      pl::arange(32, {.dtype = pl::int8, .device = device()}).reshape({2, 16, 1, 1});
  const auto attend = [&](const pl::nn::AttentionPagedOptions& options) {
    const Tensor q = pl::zeros({1, 1, 1}, {.device = device()});
    return numbers(pl::nn::attention_paged(q, pages, pages, tensor({1, -1}).reshape({1, 2}),
                                           tensor({2}), options));
  };
  EXPECT_EQ(attend({.k_scale = 0.5, .v_scale = 2.0}), Numbers({33}));
  EXPECT_EQ(attend({.v_scale = tensor({4.0}), .window = 1}), Numbers({68}));
}

}  // namespace
