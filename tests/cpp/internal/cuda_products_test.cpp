// Puts each form of the GEMM kernels through NVRTC, for Hopper and for older GPUs, and checks that
// the tensor-core kernels can be called from another kernel.

#include <gtest/gtest.h>

#include <plait/plait.hpp>

#include "backends/cuda/attention/score_source.hpp"
#include "backends/cuda/mma/wgmma_source.hpp"
#include "backends/cuda/runtime/compiler.hpp"
#include "ir/builder.hpp"

namespace plait {
namespace {

class CudaProducts : public testing::TestWithParam<const char*> {
 protected:
  static Tensor make(const Shape& shape, DType dtype = bfloat16) {
    return empty(shape, {dtype, Device(GetParam())});
  }
};

TEST_P(CudaProducts, Linear) {
  for (const Shape& result : {Shape{2048, 4096}, Shape{300, 131}, Shape{16, 128}, Shape{1, 128}}) {
    const Tensor y = nn::linear(make({result[0], 256}), make({result[1], 256}), make({result[1]}),
                                {.activation = "gelu_tanh", .residual = make(result)});
    EXPECT_EQ(y.shape(), result);
  }
}

TEST_P(CudaProducts, EightBits) {
  const Tensor b = make({256, 256}, float8_e4m3fn).T();
  EXPECT_NO_THROW(quant::fp8_matmul(make({200, 256}, float8_e5m2), b,
                                    {make({200, 2}, float32), make({2, 2}, float32)}));
  EXPECT_NO_THROW(quant::int8_matmul(make({200, 256}, int8), make({256, 256}, int8).T()));
  EXPECT_NO_THROW(quant::int8_matmul(make({3, 33}, int8), make({9, 33}, int8).T()));
}

TEST_P(CudaProducts, TwoOfFour) {
  for (const DType dtype : {bfloat16, float8_e4m3fn, float32}) {
    EXPECT_NO_THROW(
        sparse::matmul_2_4(make({200, 256}, dtype), sparse::prune_2_4(make({128, 256}, dtype))));
  }
  EXPECT_NO_THROW(nn::linear(make({5, 36}), sparse::prune_2_4(make({20, 36}))));
}

TEST_P(CudaProducts, NarrowWeights) {
  for (const auto& [wide, narrow] :
       {std::pair(float32, bfloat16), std::pair(float16, float8_e4m3fn)}) {
    const Tensor experts = make({4, 128, 64}, narrow);
    for (const std::int64_t tokens : {1, 200}) {
      const Tensor y =
          nn::expert_linear(make({tokens, 64}, wide), experts, make({tokens, 2}, int64));
      EXPECT_EQ(y.dtype(), wide);
    }
    EXPECT_EQ(nn::linear(make({3, 64}, wide), experts[0]).dtype(), wide);
  }
}

TEST_P(CudaProducts, PackedWeights) {
  const nn::PackedWeight weight = nn::pack(from_blocks(make({128, 2, 144}, uint8), quant::q4_k));
  for (const std::int64_t tokens : {1, 200})
    EXPECT_EQ(nn::linear(make({tokens, 512}), weight).shape(), Shape({tokens, 128}));
}

TEST_P(CudaProducts, Experts) {
  for (const std::int64_t tokens : {1, 200}) {
    const Tensor weight = make({4, 128, 64}).set_requires_grad();
    const Tensor y = nn::expert_linear(make({tokens, 64}), weight, make({tokens, 2}, int64));
    EXPECT_NO_THROW(y.backward(y.detach()));
  }
}

INSTANTIATE_TEST_SUITE_P(Gpus, CudaProducts, testing::Values("cuda:0", "cuda:1"));

}  // namespace
}  // namespace plait

namespace plait::detail::cuda {
namespace {

/// `forward.cuh` or `decode.cuh`, each of which ignores the other's constants.
KernelSpec decoding_attention(const char* header, DType element) {
  KernelSpec kernel(header, "");
  for (const char* name : {"Element", "Key", "Value", "Result"}) kernel.with(name, element);
  for (const char* name : {"Length", "Start", "PageNumber"}) kernel.with(name, int64);
  for (const char* name : {"HEAD_DIM", "VALUE_DIM", "TILE_KEYS"}) kernel.with(name, 64);
  kernel.with("Mask", bool_).with("STAGES", 2).with("SLICES", 4).with("GROUP_SIZE", 4);
  for (const char* name : {"WARPGROUPS", "Q_STAGES", "BLOCKS_PER_SM", "PACKS_GQA", "STORES_VECTORS",
                           "ROW_WARPS", "KV_HEADS", "CLUSTER_SIZE"})
    kernel.with(name, 1);
  for (const char* name : {"IS_VARLEN", "IS_PAGED", "HAS_MASK", "MASKS_KEYS", "IS_PRESCALED",
                           "GATHERS_KEYS", "VALUES_ARE_KEYS", "IS_PADDED"})
    kernel.with(name, 0);
  add_score_program(kernel, {}, true);
  add_wgmma(kernel, true, element);
  return kernel;
}

KernelSpec decoding_gemm(DType element) {
  KernelSpec kernel("backends/cuda/gemm/gemm.cuh", "GemmKernel");
  kernel.with("ElementA", element).with("ElementB", element).with("Accumulator", float32);
  kernel.with("TILE_N", 16).with("STAGES", 3);
  for (const char* name : {"SWAP_AB", "WARPGROUPS", "M_ATOMS", "N_SLICES", "BLOCKS_PER_SM",
                           "CLUSTER_SIZE", "MULTICAST_AXIS", "SPLITS"})
    kernel.with(name, 1);
  for (const char* name :
       {"A_IS_M_MAJOR", "B_IS_N_MAJOR", "PING_PONG", "GROUPING", "IS_SPARSE", "A_SWIZZLE_64B",
        "PROMOTES", "HAS_BLOCK_SCALES", "STORE_STAGES", "ZERO_ROW_STRIDES", "ZERO_COLUMN_STRIDES",
        "UNIT_COLUMN_STRIDES", "PACKED_STAGES"})
    kernel.with(name, 0);
  add_wgmma(kernel, true, {element, element, 16});
  Builder builder("test");
  const Program* epilogue =
      Program::intern(builder.finish({cast(builder.input(float32), element)}));
  kernel.with_program("Epilogue", {epilogue, {.lanes = 8}, {Access::given, Access::packed}});
  return kernel;
}

TEST(CudaTensorCoreKernels, SeveralRunInsideOneKernel) {
  const KernelSpec prompts = decoding_attention("backends/cuda/attention/forward.cuh", float16);
  const KernelSpec decoding = decoding_attention("backends/cuda/attention/decode.cuh", bfloat16);
  const std::string source =
      text(prompts.include(), decoding.include(), decoding_gemm(float16).include(),
           "namespace plait::kernels {\n", prompts.config("A"), decoding.config("B"),
           decoding_gemm(float16).config("C"), decoding_gemm(bfloat16).config("D"), R"(
struct All {
  AttentionArguments<1> attention;
  GemmKernel<C>::Params c;
  GemmKernel<D>::Params d;
};
extern "C" __global__ void __launch_bounds__(GemmKernel<C>::THREADS)
    kernel(const __grid_constant__ All all) {
  extern __shared__ uint8 shared[];
  const BlockIndex block{blockIdx.x / 4, 0, gridDim.x / 4};
  if (blockIdx.x % 4 == 0) AttentionForwardKernel<A>::run(all.attention, block, shared);
  if (blockIdx.x % 4 == 1) AttentionDecodeKernel<B>::run(all.attention, block, shared);
  if (blockIdx.x % 4 == 2) GemmKernel<C>::run(all.c, block, shared);
  if (blockIdx.x % 4 == 3) GemmKernel<D>::run(all.d, block, shared);
}
})");
  EXPECT_TRUE(compile(source, 90).starts_with("\177ELF"));
}

}  // namespace
}  // namespace plait::detail::cuda
