// What is particular to the C++ surface. The values of each function are tested through its record.

#include <dlpack/dlpack.h>

#include <array>
#include <numeric>
#include <sstream>

#include "devices.hpp"

namespace {

namespace pl = plait;
using pl::slice;
using pl::Tensor;

PLAIT_SUITE_ON_DEVICES(TensorBasics);

static_assert(std::is_assignable_v<Tensor&, Tensor>);
static_assert(!std::is_assignable_v<Tensor, Tensor>, "x[1] = y must not compile");
static_assert(pl::dtype_of<long long> == pl::int64 && pl::dtype_of<pl::BFloat16> == pl::bfloat16);

TEST_P(TensorBasics, ComeFromNestedListsAndRanges) {
  EXPECT_EQ(tensor({{1, 2, 3}, {4, 5, 6}}).shape(), pl::Shape({2, 3}));
  EXPECT_EQ(tensor({{1}, {2}}).shape(), pl::Shape({2, 1}));
  EXPECT_EQ(tensor(7).ndim(), 0);
  EXPECT_EQ(tensor({1, 2.5}).dtype(), pl::float32);
  EXPECT_EQ(tensor({true, false}).to_vector<bool>(), std::vector({true, false}));
  EXPECT_THROW(tensor({{1, 2}, {3}}), pl::ValueError);

  const Tensor x = pl::asarray(std::vector<std::int16_t>{1, 2}, {.device = device()});
  EXPECT_EQ(x.dtype(), pl::int16);
  EXPECT_EQ(x.device(), device());
  EXPECT_EQ(pl::asarray(std::array{0.1}).item<double>(), 0.1);
  EXPECT_EQ(pl::asarray({1.0, 2.0}).dtype(), pl::float32);
}

TEST_P(TensorBasics, AreHandles) {
  const Tensor x = tensor({1, 2});
  Tensor y = x;
  y += 10;
  y = y * 2;
  EXPECT_EQ(numbers(x), Numbers({11, 12}));
  EXPECT_EQ(numbers(y), Numbers({22, 24}));
  EXPECT_THROW(Tensor().shape(), pl::ValueError);
  EXPECT_THROW(x + Tensor(), pl::ValueError);
}

TEST_P(TensorBasics, AreIndexedAndWritten) {
  const Tensor a = pl::arange(12, {.device = device()}).reshape({4, 3});
  const pl::Slice reversed = slice(pl::none, pl::none, -1);
  EXPECT_EQ(numbers(a[reversed][slice(1)][{reversed, slice(pl::none, pl::none, -2)}]),
            Numbers({2, 0, 5, 3, 8, 6}));
  EXPECT_EQ((a[{pl::newaxis, pl::ellipsis, -1}].shape()), pl::Shape({1, 4}));
  EXPECT_EQ(numbers(a[{tensor({3, 0}), 1}]), Numbers({10, 1}));
  EXPECT_EQ((a[{0, 0}].item<int>()), 0);

  a[0].assign(9);
  a.set({slice(1, 3), 0}, tensor({-1, -2}));
  a[3] *= 2;
  EXPECT_EQ(numbers(a), Numbers({9, 9, 9, -1, 4, 5, -2, 7, 8, 18, 20, 22}));
}

TEST_P(TensorBasics, TakeKeywordsAsStructs) {
  const Tensor x = tensor({{1.0, 2.0}, {3.0, 4.0}});
  EXPECT_EQ(pl::sum(x, {.axis = 0, .keepdims = true}).shape(), pl::Shape({1, 2}));
  EXPECT_EQ(x.sum({.axis = {0, 1}, .dtype = pl::int8}).item<int>(), 10);
  EXPECT_EQ(numbers(x.var({.axis = -1, .correction = 1})), Numbers({0.5, 0.5}));
  EXPECT_EQ(numbers(pl::concat({x[0], x[1]})), Numbers({1, 2, 3, 4}));
  EXPECT_EQ(numbers(pl::clip(x, {}, 2)), Numbers({1, 2, 2, 2}));
  EXPECT_EQ(pl::split(x.flatten(), {1})[1].size(), 3);
  EXPECT_EQ(pl::split(x.flatten(), 4).size(), 4U);
  EXPECT_EQ(numbers(pl::where(x > 2, 1 - x, 0)), Numbers({0, 0, -2, -3}));
}

TEST_P(TensorBasics, HoldNarrowFloats) {
  const Tensor x =
      pl::asarray(std::array{pl::BFloat16(1.5), pl::BFloat16(257)}, {.device = device()});
  const std::vector doubled = (x * pl::Float16(2)).to_vector<pl::BFloat16>();
  EXPECT_EQ(doubled[0] + doubled[1], 3 + 512);
  EXPECT_EQ(pl::Float8E4M3(17 + 0x1p-30), 18);
  EXPECT_EQ(pl::Float8E4M3(1e9), 448);
  EXPECT_EQ(pl::Float16(1).bits, 0x3C00);
}

TEST_P(TensorBasics, ThrowTypedErrors) {
  const Tensor x = pl::zeros({8, 512}, {.device = device()});
  EXPECT_EQ(
      message_of<pl::ValueError>([&] { matmul(x, pl::zeros({256, 64}, {.device = device()})); }),
      "matmul: inner sizes differ: x is [8, 512] and y is [256, 64]");
  EXPECT_THROW(x[8], pl::IndexError);
  EXPECT_THROW(x.data<double>(), pl::TypeError);
  EXPECT_THROW(pl::zeros({1LL << 50}, {.device = device()}), pl::MemoryError);
  EXPECT_THROW(pl::io::load_tensors("/nonexistent.safetensors"), pl::OSError);
  EXPECT_THROW(pl::Device("gpu"), pl::Error);
}

TEST_P(TensorBasics, BorrowMemoryUntilTheLastViewIsGone) {
  if (device().type() == "webgpu") GTEST_SKIP() << "its memory cannot be shared";
  const Tensor owner = tensor({0.0, 1.0, 2.0, 3.0});
  int deletions = 0;
  Tensor view = pl::from_memory(
      owner.data<float>() + 3, {2},
      {.strides = {{-2}}, .device = device(), .deleter = [&] { ++deletions; }})[slice()];
  view += 10;
  EXPECT_EQ(numbers(owner), Numbers({0, 11, 2, 13}));
  EXPECT_EQ(deletions, 0);
  view = Tensor();
  EXPECT_EQ(deletions, 1);
  EXPECT_THROW(pl::from_memory(nullptr, {1}), pl::ValueError);
}

TEST_P(TensorBasics, PassThroughDLPack) {
  if (device().type() == "webgpu") GTEST_SKIP() << "its memory cannot be shared";
  const Tensor x = tensor({{1, 2, 3}}, pl::bfloat16).T();
  DLManagedTensorVersioned* lent = pl::to_dlpack(x);
  EXPECT_EQ(lent->dl_tensor.dtype.code, kDLBfloat);
  EXPECT_EQ(lent->dl_tensor.shape[0], 3);
  EXPECT_EQ(lent->dl_tensor.data, x.data());
  EXPECT_TRUE(pl::from_dlpack(lent).shares_storage_with(x));
}

TEST(Printing, GoesToStreams) {
  std::ostringstream out;
  out << pl::asarray({1.5, 2.0}) << ' ' << pl::Shape{2, 3} << ' ' << pl::int8 << ' '
      << pl::Device();
  EXPECT_EQ(out.str(), "Tensor([1.5, 2.0], dtype=float32) [2, 3] int8 cpu");
}

TEST(Shapes, GrowPastTheirInlineCapacity) {
  std::vector<std::int64_t> sizes(12);
  std::iota(sizes.begin(), sizes.end(), 0);
  pl::Shape shape = sizes;
  const pl::Shape original = shape;
  shape.insert(shape.begin() + 1, 99);
  EXPECT_EQ(shape[1], 99);
  shape.erase(shape.begin() + 1);
  EXPECT_EQ(shape, original);
  EXPECT_EQ(pl::ones(pl::Shape(pl::max_rank, 2)).sum().item<int>(), 1 << pl::max_rank);
}

}  // namespace
