#include "devices.hpp"

namespace plait {
namespace {

PLAIT_SUITE_ON_DEVICES(Random);

TEST_P(Random, CopiesOfAGeneratorShareItsState) {
  const random::Generator generator(5, {.engine = "pcg64"});
  const random::DrawOptions options{.shape = {{3}}, .device = device(), .generator = generator};
  const Tensor state = generator.state();
  const Numbers first = numbers(random::gamma(2.5, options));
  EXPECT_NE(numbers(random::gamma(2.5, options)), first);
  generator.set_state(state);
  EXPECT_EQ(numbers(random::gamma(2.5, 1, options)), first);
  EXPECT_EQ(generator.engine(), "pcg64");
}

TEST_P(Random, BitsHaveTheEnginesWord) {
  const Tensor words = random::Generator(0).bits(1, {.device = device()});
  EXPECT_EQ(words.dtype(), uint32);
  EXPECT_EQ(words.item<std::uint32_t>(), 0x6627E8D5);
  EXPECT_EQ(random::Generator(0, {.engine = "xoshiro256"}).bits(1).dtype(), uint64);
}

TEST_P(Random, ADrawsOwnAxesFollowTheShape) {
  const Tensor identity = eye(2, {}, {.device = device()});
  const Tensor halves = tensor({0.5, 0.5});
  EXPECT_EQ(random::wishart(3, identity, {.shape = {{5}}}).shape(), Shape({5, 2, 2}));
  EXPECT_EQ(random::multivariate_normal(halves, identity).shape(), Shape({2}));
  EXPECT_EQ(numbers(random::multinomial(tensor({4, 9}), halves).sum({.axis = -1})),
            Numbers({4, 9}));
  EXPECT_EQ(numbers(sort(random::permutation(3, {.device = device()}))), Numbers({0, 1, 2}));
  EXPECT_EQ(numbers(sort(random::permutation(tensor({7, 5})))), Numbers({5, 7}));
}

TEST_P(Random, SequencesTakeOptions) {
  const random::SequenceOptions options{.scramble = false, .skip = 2, .device = device()};
  EXPECT_EQ(numbers(random::sobol(2, 2, options)), Numbers({0.75, 0.25, 0.25, 0.75}));
  EXPECT_EQ(numbers(random::halton(2, 1, options)), Numbers({0.25, 0.75}));
}

TEST(RandomErrors, NameTheCause) {
  EXPECT_EQ(message_of<ValueError>([] { random::beta(1, -2); }),
            "beta: b is -2, but must be finite and positive");
}

}  // namespace
}  // namespace plait
