// What the layers above the back ends rely on in primitives, and public functions do not yet reach.

#include "devices.hpp"
#include "dispatch/dispatch.hpp"
#include "ir/builder.hpp"
#include "primitives/attention.hpp"
#include "primitives/experts.hpp"
#include "primitives/rows.hpp"

namespace plait::detail {
namespace {

TEST(Primitives, AreEqualByKindAndParameters) {
  const Scan sums("cumulative_sum", Combine::add);
  EXPECT_STREQ(sums.name(), "Scan");
  EXPECT_TRUE(sums.equals(Scan("another function", Combine::add)));
  EXPECT_TRUE(sums.equals(*sums.clone()));
  EXPECT_FALSE(sums.equals(Scan("cumulative_sum", Combine::multiply)));
  EXPECT_FALSE(sums.equals(CountFlags("cumulative_sum")));

  AttentionForm masked;
  masked.operands.add(AttentionOperand::mask);
  EXPECT_FALSE(Attention("attention", {}).equals(Attention("attention", masked)));
}

TEST(Primitives, FindOptionalOperandsByName) {
  using enum AttentionOperand;
  const OperandSet<AttentionOperand> operands{q, k, v, lengths, sinks};
  const std::array<Array, 4> arrays{};
  const std::array inputs{arrays.data(), &arrays[1], &arrays[2], &arrays[3]};
  EXPECT_EQ(operands.size(), 5U);
  EXPECT_EQ(operands.index(lengths), 4U);
  EXPECT_EQ(operands.find(sinks, inputs), &arrays[3]);
  EXPECT_EQ(operands.find(mask, inputs), nullptr);
  EXPECT_EQ(operands.find(lengths, inputs), nullptr);
}

/// max(sums + bias, 0) * weight of the row + residual, and sums + bias in `float32`.
const Program& long_epilogue(DType dtype) {
  Builder builder("test");
  const Value sums = builder.input(float32);
  const Value biased = sums + widen(builder.input(dtype));
  const Value weighted = where(biased > 0, biased, 0) * widen(builder.input(dtype));
  const Value result = weighted + widen(builder.input(dtype));
  return *Program::intern(builder.finish({cast(result, dtype), biased}));
}

PLAIT_SUITE_ON_DEVICES(ExpertEpilogues);

TEST_P(ExpertEpilogues, TakeInputsByExpertAndByRowAndGiveSeveralOutputs) {
  constexpr std::int64_t experts = 5;
  constexpr std::int64_t k = 2;
  // One token; enough for tiles; and a long sum, which WebGPU splits.
  for (const auto& [tokens, in, out] :
       {std::array<std::int64_t, 3>{1, 64, 40}, {150, 72, 136}, {37, 8200, 9}}) {
    for (const DType dtype : {float32, bfloat16}) {
      // Small integers, so that every sum is exact.
      const auto draw = [&](const Shape& shape) {
        return random::integers(-2, 3, {.shape = shape, .device = device()}).astype(dtype);
      };
      const Tensor ids =
          random::integers(-experts, experts, {.shape = {{tokens, k}}, .device = device()});
      const Tensor x = draw({tokens, k, in});
      const Tensor weight = draw({experts, out, in});
      const Tensor bias = draw({experts, 1, out});
      const Tensor row_weights = draw({tokens * k, 1});
      const Tensor residual = draw({tokens * k, out});
      const Map epilogue("test", long_epilogue(dtype), {experts, tokens * k, out});
      Tensors results(2);
      dispatch(ExpertMatmul(epilogue), no_rules,
               {&x, &weight, &ids, &bias, &row_weights, &residual}, results);

      const Tensor biased = (weight[ids].astype(float32) * expand_dims(x, 2)).sum({.axis = -1}) +
                            squeeze(bias, 1)[ids];
      const Tensor result = maximum(biased, 0) * row_weights.reshape({tokens, k, 1}) +
                            residual.reshape({tokens, k, out});
      EXPECT_EQ(results[0].shape(), Shape({tokens, k, out}));
      EXPECT_EQ(numbers(results[0]), numbers(result.astype(dtype))) << tokens << ' ' << dtype;
      EXPECT_EQ(numbers(results[1]), numbers(biased)) << tokens << ' ' << dtype;
    }
  }
}

}  // namespace
}  // namespace plait::detail
