// Puts the kernels of row maps through NVRTC, on the fake driver's devices.

#include <gtest/gtest.h>

#include <plait/plait.hpp>

#include "ir/builder.hpp"
#include "ir/row_program.hpp"

namespace plait {
namespace {

class CudaRows : public testing::Test {
 protected:
  static Tensor leaf(const Shape& shape, DType dtype, const char* device = "cuda:0") {
    return empty(shape, {dtype, Device(device)}).set_requires_grad();
  }
  static void differentiate(const Tensor& y) { y.backward(empty_like(y)); }
};

TEST_F(CudaRows, NormsWithEveryKindOfRowGroup) {
  for (const std::int64_t width : {1, 24, 1024, 4096, 50304, 70001}) {
    const Tensor weight = leaf({width}, float32);
    EXPECT_NO_THROW(differentiate(nn::layer_norm(leaf({3, width}, bfloat16), weight, weight)));
  }
}

TEST_F(CudaRows, NormsOfViewsOnTheOldestGpu) {
  const Tensor x = leaf({4, 6, 200}, float64, "cuda:1")[{slice(), slice(0, 5), slice(0, 200, 2)}];
  const auto [normed, total] = nn::add_rms_norm(x, x, leaf({100}, float16, "cuda:1"));
  EXPECT_NO_THROW((normed.sum() + total.sum()).backward());
}

TEST_F(CudaRows, Softmaxes) {
  const Tensor logits = leaf({1, 2, 3, 1024}, bfloat16);
  EXPECT_NO_THROW(differentiate(nn::softmax_with_sinks(logits, leaf({2}, float32))));
  EXPECT_NO_THROW(differentiate(nn::log_softmax(leaf({5, 7}, float8_e4m3fn))));
  const Tensor targets = zeros({3}, {int64, Device("cuda:0")});
  EXPECT_NO_THROW(nn::cross_entropy(leaf({3, 50304}, bfloat16), targets).backward());
}

TEST_F(CudaRows, MoreElementsThan32BitsCount) {
  const Tensor logits = broadcast_to(leaf({50304}, bfloat16), {50000, 50304});
  EXPECT_NO_THROW(nn::cross_entropy(logits, zeros({50000}, {int64, logits.device()})));
}

TEST_F(CudaRows, ChannelNorms) {
  const Tensor x = leaf({2, 4, 64}, float16);
  const Tensor weight = leaf({4}, float32);
  EXPECT_NO_THROW(differentiate(nn::group_norm(x, 2, weight, weight)));
  EXPECT_NO_THROW(differentiate(nn::instance_norm(x, {}, {}, weight, weight)));
}

TEST(RowPrograms, CannotMixRowsAndElementsWithoutSpread) {
  using namespace detail;
  Builder builder("test");
  const Value x = builder.input(float32);
  const auto depth_of = [&](const Value& y) {
    return RowProgram::of(*Program::intern(builder.finish({y})), {Extent::element})->depth();
  };
  EXPECT_EQ(depth_of(x / spread(row_sum(x) + 1)), 1);
  EXPECT_THROW(depth_of(x / row_sum(x)), Error);
  EXPECT_THROW(depth_of(row_max(row_sum(x))), Error);
}

}  // namespace
}  // namespace plait
