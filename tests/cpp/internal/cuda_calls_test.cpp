// Calls public functions on the fake driver's devices, which puts their kernels through NVRTC.

#include <gtest/gtest.h>

#include <plait/plait.hpp>

namespace plait {
namespace {

class CudaCalls : public testing::Test {
 protected:
  static Tensor on_hopper(const Shape& shape, DType dtype = float32) {
    return empty(shape, {dtype, Device("cuda:0")});
  }
  static Tensor on_ampere(const Shape& shape, DType dtype = float32) {
    return empty(shape, {dtype, Device("cuda:1")});
  }
};

TEST_F(CudaCalls, GathersAndScatters) {
  const Tensor indices = on_hopper({5}, int64);
  EXPECT_EQ(on_hopper({9, 8})[indices].shape(), Shape({5, 8}));
  EXPECT_NO_THROW(on_hopper({9}, uint8).set(indices, 1));
  for (const DType dtype : {float32, float64}) {
    EXPECT_NO_THROW(on_hopper({9}, dtype).set_requires_grad()[indices].sum().backward());
  }
}

TEST_F(CudaCalls, Scans) {
  EXPECT_NO_THROW(cumulative_sum(on_hopper({8192})));
  EXPECT_NO_THROW(cumulative_max(on_ampere({101}, int64)));
  EXPECT_NO_THROW(cumulative_prod(on_hopper({9}, float64)));
}

TEST_F(CudaCalls, Sorts) {
  EXPECT_NO_THROW(argsort(on_hopper({7, 100})));
  EXPECT_NO_THROW(argsort(on_hopper({7, 3000}, int32)));
  EXPECT_NO_THROW(argsort(on_ampere({100000}, float64)));
  EXPECT_NO_THROW(sort(on_hopper({100000})));
  EXPECT_NO_THROW(argwhere(on_hopper({100, 100})));
}

TEST_F(CudaCalls, TransposedCopies) { EXPECT_NO_THROW(on_hopper({200, 300}).T().copy()); }

TEST_F(CudaCalls, Attention) {
  for (const auto make : {on_hopper, on_ampere}) {
    const Tensor x = make({1, 2, 200, 64}, bfloat16).set_requires_grad();
    EXPECT_NO_THROW(nn::attention(x, x, x, {.causal = true}).backward(x.detach()));
    const Tensor few = make({1, 2, 2, 64}, bfloat16);
    EXPECT_NO_THROW(nn::attention(few, x, x).backward(few));
  }
}

TEST_F(CudaCalls, AttentionWithAScoreProgramAndAPaddingMask) {
  const Tensor x = on_hopper({1, 2, 600, 192}, bfloat16).set_requires_grad();
  const Tensor v = on_hopper({1, 2, 600, 128}, bfloat16);
  const Tensor mask = on_hopper({600}, bool_);
  EXPECT_NO_THROW(
      nn::attention(x, x, v, {.mask = mask, .softcap = 30, .dropout = 0.1}).backward(v));
}

TEST_F(CudaCalls, PagedAttentionOfPromptsAndDecoding) {
  for (const auto make : {on_hopper, on_ampere}) {
    const Tensor pages = make({64, 16, 2, 64}, float8_e4m3fn);
    EXPECT_NO_THROW(nn::attention_paged(make({200, 8, 64}, bfloat16), pages, pages,
                                        make({2, 32}, int32), make({2}, int32),
                                        {.cu_seqlens_q = make({3}, int32)}));
  }
}

TEST_F(CudaCalls, CompiledFunctionsAreRecorded) {
  const Tensor weight = on_hopper({64}, bfloat16).set_requires_grad();
  optim::AdamW optimizer({weight});
  const auto step = compile([&](const Tensor& x) {
    optimizer.zero_grad();
    nn::dropout(nn::layer_norm(x + 1, weight), 0.5).sum().backward();
    optimizer.step();
  });
  for (int i = 0; i < 2; ++i) step(on_hopper({8, 64}, bfloat16));
  EXPECT_NE(step.explain().find("as one recording"), std::string::npos) << step.explain();
}

TEST_F(CudaCalls, SmallStepsShareALaunch) {
  const auto route = compile([](const Tensor& logits) {
    const Tensor shares = nn::softmax(topk(logits, 4).values);
    return shares / max(shares);
  });
  route(on_hopper({1, 32}, bfloat16));
  EXPECT_NE(route.explain().find("then  Sort(topk)"), std::string::npos) << route.explain();
}

TEST_F(CudaCalls, Products) {
  for (const auto make : {on_hopper, on_ampere}) {
    EXPECT_NO_THROW(nn::conv2d(make({2, 8, 9, 9}, bfloat16), make({70, 8, 3, 3}, bfloat16)));
  }
  EXPECT_NO_THROW(nn::conv1d(on_hopper({2, 8, 9}), on_hopper({8, 8, 3})));
  EXPECT_NO_THROW(nn::conv2d(on_hopper({8, 9, 9}, float16), on_hopper({8, 1, 3, 3}), {},
                             {.padding = "same", .groups = 8}));
  EXPECT_NO_THROW(semiring_matmul(on_hopper({9, 9}, int64), on_hopper({9, 9}, int64), "min_plus"));
}

}  // namespace
}  // namespace plait
