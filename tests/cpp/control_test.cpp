#include "devices.hpp"

namespace {

namespace pl = plait;
using pl::Tensor;
using pl::Tensors;

PLAIT_SUITE_ON_DEVICES(Control);

TEST_P(Control, ScanTakesListsOrOneTensor) {
  const Tensor xs = tensor({1.0, 2.0, 3.0});
  const auto product = [&](const Tensor& factors) {
    const auto step = [](const Tensor& carry, const Tensor& x) {
      return std::pair(carry * x, carry);
    };
    return pl::scan(step, tensor(1.0), factors).first;
  };
  EXPECT_EQ(numbers(pl::grad(product)(xs)), Numbers({6, 3, 2}));

  const auto fibonacci = [](const Tensors& pair, const Tensors& /*none*/) {
    return pl::ScanResult{{pair[1], pair[0] + pair[1]}, {pair[0]}};
  };
  const pl::ScanResult result =
      pl::scan(fibonacci, {tensor(0.0), tensor(1.0)}, {}, {.length = 5, .reverse = true});
  EXPECT_EQ(numbers(result.ys[0]), Numbers({3, 2, 1, 1, 0}));
  EXPECT_EQ(numbers(result.carry[1]), Numbers({8}));
}

TEST_P(Control, LoopsAndBranchesNest) {
  const auto halve = [](const Tensor& n) { return n / 2; };
  const auto triple = [](const Tensor& n) { return n * 3 + 1; };
  const auto collatz = [&](const Tensors& state) {
    return Tensors{pl::cond(state[0] % 2 == 0, halve, triple, state[0]), state[1] + 1};
  };
  const auto steps = pl::compile([&](const Tensor& n) {
    return pl::while_loop([](const Tensors& state) { return state[0] > 1; }, collatz,
                          {n, pl::zeros_like(n)})[1];
  });
  EXPECT_EQ(numbers(steps(tensor(27.0))), Numbers({111}));
  EXPECT_EQ(numbers(steps(tensor(1.0))), Numbers({0}));
}

TEST_P(Control, AChangedCarryIsNamed) {
  const auto grow = [](const Tensors& carry, const Tensors& /*none*/) {
    return pl::ScanResult{{carry[0], pl::concat({carry[1], carry[1]})}};
  };
  try {
    pl::scan(grow, {tensor(0.0), tensor({1.0})}, {}, {.length = 2});
    ADD_FAILURE() << "nothing was thrown";
  } catch (const pl::ValueError& error) {
    EXPECT_NE(std::string(error.what()).find("tensor 1 of the carry is float32 [2]"),
              std::string::npos)
        << error.what();
  }
}

}  // namespace
