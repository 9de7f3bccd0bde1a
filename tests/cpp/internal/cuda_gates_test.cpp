// Puts the kernels of gates, rope and optimizers through NVRTC, on the fake driver's devices.

#include <gtest/gtest.h>

#include <plait/plait.hpp>

#include "backends/cuda/codegen/arguments.hpp"
#include "dispatch/tensor.hpp"

namespace plait {
namespace {

using detail::cuda::Access;
using Accesses = std::vector<Access>;

Tensor on_hopper(const Shape& shape, DType dtype = bfloat16) {
  return empty(shape, {dtype, Device("cuda:0")});
}

void run_both_ways(const Function& f, const Tensors& inputs) {
  const auto [results, pullback] = vjp(f, inputs);
  EXPECT_EQ(pullback(results)[0].shape(), inputs[0].shape());
}

/// How a map with four lanes reaches these views of one shape.
Accesses accesses_of(const Tensors& views, std::size_t inputs) {
  std::vector<const detail::Array*> arrays;
  detail::Loop loop(views[0].shape(), views.size());
  for (const Tensor& view : views) {
    loop.follow(arrays.size(), detail::array_of(view));
    arrays.push_back(&detail::array_of(view));
  }
  const auto found = detail::cuda::Bases(arrays, {}, false).accesses(inputs, views.size(), 4, loop);
  return {found.begin(), found.end()};
}

TEST(CudaGates, OperandsOfStrideTwoTakeVectorsOnlyWhereThatIsSafe) {
  using enum Access;
  const Tensor x = on_hopper({64, 2});
  const Tensors halves = unstack(x, {.axis = -1});
  EXPECT_EQ(accesses_of(halves, 2), Accesses({even, paired}));
  EXPECT_EQ(accesses_of(halves, 0), Accesses({even, paired}));
  EXPECT_EQ(accesses_of(halves, 1), Accesses({even, strided}));
  EXPECT_EQ(accesses_of({halves[1], halves[0]}, 2), Accesses({odd, even}));
  EXPECT_EQ(accesses_of({halves[1], halves[0]}, 0), Accesses({strided, strided}));
  EXPECT_EQ(accesses_of(unstack(narrow(x, 0, 1, 60), {.axis = -1}), 2),
            Accesses({strided, strided}));
  EXPECT_EQ(accesses_of(unstack(narrow(on_hopper({3, 9, 2}), 1, 0, 8), {.axis = -1}), 2),
            Accesses({strided, strided}));
}

TEST(CudaGates, Gates) {
  const Tensor x = on_hopper({1 << 15});
  run_both_ways([](const Tensors& in) { return Tensors{nn::gated(in[0], in[1])}; }, {x, x});
  for (const DType dtype : {bfloat16, float8_e4m3fn, float64}) {
    run_both_ways([](const Tensors& in) { return Tensors{nn::clamped_swiglu_interleaved(in[0])}; },
                  {on_hopper({1 << 15, 2}, dtype)});
  }
  EXPECT_NO_THROW(nn::dropout(on_hopper({1 << 16}), 0.5));
}

TEST(CudaGates, LoneOperandsOfStrideTwo) {
  for (const DType dtype : {uint8, complex64}) {
    const Tensors halves = unstack(on_hopper({1 << 15, 2}, dtype), {.axis = -1});
    EXPECT_NO_THROW(halves[1] + halves[0]);
  }
}

TEST(CudaGates, Rope) {
  const Tensor x = on_hopper({2, 4, 64, 128});
  for (const bool interleaved : {false, true}) {
    EXPECT_EQ(nn::rope(x, on_hopper({64}, int64), {.interleaved = interleaved}).shape(), x.shape());
  }
}

TEST(CudaGates, Optimizers) {
  Tensors parameters{empty({9}, {float64, Device("cuda:1")}), on_hopper({9}),
                     on_hopper({9, 9}).T()};
  for (int size = 0; size < 40; ++size) parameters.push_back(on_hopper({size}, float32));
  for (Tensor& parameter : parameters)
    parameter.set_requires_grad().set_grad(empty_like(parameter));
  EXPECT_NO_THROW(optim::AdamW(parameters).step());
  parameters.erase(parameters.begin(), parameters.begin() + 3);
  EXPECT_NO_THROW(optim::SGD(parameters, {.momentum = 0.9}).step());
  EXPECT_NO_THROW(optim::clip_grad_norm(parameters, 1));
}

}  // namespace
}  // namespace plait
