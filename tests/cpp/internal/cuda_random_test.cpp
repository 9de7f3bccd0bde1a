// Draws on the fake driver's devices, which puts the kernels through NVRTC.

#include <gtest/gtest.h>

#include <plait/plait.hpp>

namespace plait {
namespace {

random::DrawOptions on(const char* device, std::string_view engine = "philox") {
  return {.shape = {{1000}}, .device = Device(device), .generator = random::Generator(0, {engine})};
}

TEST(CudaRandom, Engines) {
  for (const char* engine : {"philox", "threefry", "pcg64", "xoshiro256"}) {
    EXPECT_EQ(random::normal(on("cuda:0", engine)).device(), Device("cuda:0"));
    EXPECT_EQ(random::Generator(0, {engine}).bits(3, {.device = Device("cuda:1")}).size(), 3);
  }
}

TEST(CudaRandom, Counts) {
  const Tensor p = empty({1000}, {.device = Device("cuda:0")});
  EXPECT_NO_THROW(random::binomial(100, p));
  EXPECT_NO_THROW(random::poisson(100, on("cuda:0")));
  EXPECT_NO_THROW(random::bernoulli(p, {.dtype = bool_}));
}

TEST(CudaRandom, GammaAndItsGradient) {
  const Tensor concentration = empty({5}, {.device = Device("cuda:0")}).set_requires_grad();
  EXPECT_NO_THROW(random::gamma(concentration).sum().backward());
}

TEST(CudaRandom, Sequences) {
  EXPECT_NO_THROW(random::sobol(8, 3, {.device = Device("cuda:0")}));
  EXPECT_NO_THROW(random::halton(8, 3, {.device = Device("cuda:0")}));
  EXPECT_NO_THROW(random::latin_hypercube(8, 3, {.device = Device("cuda:0")}));
}

TEST(CudaRandom, AParameterMustBeOnTheDrawsDevice) {
  EXPECT_THROW(random::gamma(ones({1000}), on("cuda:0")), ValueError);
}

}  // namespace
}  // namespace plait
