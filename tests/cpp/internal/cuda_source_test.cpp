// Puts a sample of generated kernels through NVRTC, which needs no GPU.

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "backends/cuda/map/kernels.hpp"
#include "backends/cuda/runtime/compiler.hpp"
#include "ir/builder.hpp"

namespace plait::detail::cuda {
namespace {

namespace fs = std::filesystem;

class CudaSources : public testing::Test {
 protected:
  void SetUp() override { setenv("PLAIT_CACHE_DIR", cache_.c_str(), 1); }
  void TearDown() override { fs::remove_all(cache_); }

  const fs::path& cache() const { return cache_; }

  static void expect_compiles(const KernelSpec& kernel, int capability = 90) {
    EXPECT_TRUE(compile(kernel.source(), capability).starts_with("\177ELF"));
  }

 private:
  fs::path cache_ = fs::temp_directory_path() / text("plait-kernels-", getpid());
};

ProgramVariant variant_of(Builder& builder, const Values& outputs, Walk walk = {},
                          Access access = Access::packed) {
  const Program* program = Program::intern(builder.finish(outputs));
  ProgramVariant variant{program, walk, {program->inputs.size(), access}};
  variant.accesses.resize(program->inputs.size() + outputs.size(), Access::packed);
  return variant;
}

TEST_F(CudaSources, EveryOpcodeInEveryComputeType) {
  for (const DType dtype : {float32, float64, int32, int64, uint32, uint64, complex64}) {
    Builder builder("test");
    const Values inputs{builder.input(dtype), builder.input(dtype), builder.input(dtype)};
    Values outputs{builder.index(), inputs[0] * builder.scalar_operand(0, int64)};
    for (auto code = static_cast<int>(Op::stop_gradient); code < static_cast<int>(Op::count);
         ++code) {
      const OpInfo& row = info(static_cast<Op>(code));
      const bool is_defined = (row.types.kinds >> kind_rank(dtype) & 1) != 0;
      const bool needs_unsigned =
          row.op == Op::multiply_high && dtype.kind() != Kind::unsigned_integer;
      if (is_defined && !needs_unsigned)
        outputs.push_back(compute(row.op, Values(inputs.begin(), inputs.begin() + row.arity)));
    }
    expect_compiles(map_kernel(variant_of(builder, outputs)));
  }
}

TEST_F(CudaSources, EveryDtypeInEveryAccessOnTheOldestGpu) {
  for (const Access access : {Access::packed, Access::repeated, Access::strided}) {
    Builder builder("test");
    Values outputs;
    for (const DType dtype : all_dtypes) {
      outputs.push_back(cast(abs(builder.input(dtype)) * 0.5, dtype) + builder.input(dtype));
    }
    expect_compiles(
        map_kernel(variant_of(builder, outputs, {3, 2, 1, access == Access::strided}, access)), 80);
  }
}

TEST_F(CudaSources, ANarrowTransposedInput) {
  for (const DType dtype : {uint8, bfloat16, float8_e4m3fn}) {
    Builder builder("test");
    const Values outputs{builder.input(dtype)};
    expect_compiles(
        map_kernel(variant_of(builder, outputs, {2, 8, 4, false}, Access::transposed), 8));
  }
}

TEST_F(CudaSources, Reductions) {
  const std::array cases{std::pair(Combine::add, bfloat16), std::pair(Combine::multiply, int64),
                         std::pair(Combine::minimum, bool_), std::pair(Combine::maximum, float64)};
  for (const auto& [combine, dtype] : cases) {
    for (const bool along : {false, true}) {
      Builder builder("test");
      const ProgramVariant terms = variant_of(builder, {builder.input(dtype)}, {2, 2, 4, along});
      expect_compiles(reduce_kernel(terms, 2, along, combine, dtype));
    }
  }
}

TEST_F(CudaSources, EveryHeaderCompilesAloneAndTwice) {
  ASSERT_FALSE(Headers::embedded().names.empty());
  for (const char* name : Headers::embedded().names) {
    const std::string include = text("#include \"", name, "\"\n");
    EXPECT_NO_THROW(compile(include + include, 90)) << name;
  }
}

TEST_F(CudaSources, AllHeadersCompileTogether) {
  std::string source;
  for (const std::string_view name : Headers::embedded().names) {
    // `routine.cuh` includes the routines in a namespace of its own.
    if (name.starts_with("backends/")) source += text("#include \"", name, "\"\n");
  }
  for (const int capability : {80, 90}) EXPECT_NO_THROW(compile(source, capability));
}

TEST_F(CudaSources, OneKernelCallsSeveralKernelsAndConfigurations) {
  Builder narrow("test");
  Builder wide("test");
  const Value x = narrow.input(float32);
  const ProgramVariant squares = variant_of(narrow, {x * x}, {1, 4, 1, false});
  const KernelSpec first = map_kernel(squares);
  const KernelSpec second =
      map_kernel(variant_of(wide, {exp(wide.input(float64))}, {2, 2, 2, true}));
  const KernelSpec third = reduce_kernel(squares, 1, true, Combine::add, float32);
  const std::string source =
      text(first.include(), second.include(), third.include(), "namespace plait::kernels {\n",
           first.config("First"), second.config("Second"), third.config("Third"), R"(
struct AllParams {
  MapKernel<First>::Params first;
  MapKernel<Second>::Params second;
  ReduceKernel<Third>::Params third;
  uint32 blocks;
};
extern "C" __global__ void kernel(const __grid_constant__ AllParams params) {
  for (uint32 x = blockIdx.x; x < params.blocks; x += gridDim.x) {
    const BlockIndex block{x, 0, params.blocks};
    MapKernel<First>::run(params.first, block, nullptr);
    __syncthreads();
    MapKernel<Second>::run(params.second, block, nullptr);
    __syncthreads();
    ReduceKernel<Third>::run(params.third, block, nullptr);
    __syncthreads();
  }
}
})");
  EXPECT_TRUE(compile(source, 90).starts_with("\177ELF"));
}

TEST_F(CudaSources, ArePtxForAGpuThatIsNewerThanNvrtc) {
  Builder builder("test");
  const std::string source = map_kernel(variant_of(builder, {-builder.input(float32)})).source();
  const std::string code = compile(source, 990);
  EXPECT_NE(code.find(".target sm_"), std::string::npos);
  // From 9.0 on, a launch may start before the one ahead of it has ended.
  EXPECT_NE(code.find("griddepcontrol.wait"), std::string::npos);
  EXPECT_EQ(compile(source, 990), code);
}

TEST_F(CudaSources, AssertTheSizeOfTheirParameter) {
  Builder builder("test");
  const KernelSpec copy = map_kernel(variant_of(builder, {builder.input(float32)}));
  // A base and a lane step for both operands, and a loop with one axis.
  constexpr std::size_t bytes = sizeof(kernels::Operands<2, 0>) + sizeof(kernels::Loop<1, 2>);
  EXPECT_NO_THROW(compile(copy.source(bytes), 90));
  EXPECT_THROW(compile(copy.source(bytes + 8), 90), Error);
}

TEST_F(CudaSources, AreCompiledAgainWhenAHeaderChanges) {
  const auto compile_with = [](const char* header) {
    const std::pair<const char*, const char*> file{"value.cuh", header};
    return compile("#include \"value.cuh\"\n__global__ void kernel(int* out) { *out = value; }", 90,
                   Headers({&file, 1}));
  };
  const std::string code = compile_with("constexpr int value = 1;");
  EXPECT_NE(compile_with("constexpr int value = 2;"), code);
  EXPECT_EQ(compile_with("constexpr int value = 1;"), code);
}

TEST_F(CudaSources, AreCachedByContentAndCheckedOnReading) {
  Builder builder("test");
  const std::string source = map_kernel(variant_of(builder, {builder.input(float32)})).source();
  const std::string code = compile(source, 90);
  const fs::path entry = fs::directory_iterator(cache())->path();
  const auto written = fs::last_write_time(entry);
  EXPECT_EQ(compile(source, 90), code);
  EXPECT_EQ(fs::last_write_time(entry), written);
  EXPECT_NE(compile(source, 80), code);

  std::fstream(entry).seekp(-100, std::ios::end) << "damage";
  EXPECT_EQ(compile(source, 90), code);
  EXPECT_THROW(compile("nonsense", 90), Error);
}

TEST_F(CudaSources, CompileWithACacheThatIsSharedOrCannotBeWritten) {
  Builder builder("test");
  const std::string source = map_kernel(variant_of(builder, {builder.input(int16)})).source();
  std::array<std::string, 4> codes;
  {
    std::vector<std::jthread> threads;
    threads.reserve(codes.size());
    for (std::string& code : codes) threads.emplace_back([&] { code = compile(source, 90); });
  }
  EXPECT_EQ(std::ranges::count(codes, compile(source, 90)), codes.size());

  // Permissions do not stop root, but a file in the folder's place does.
  fs::remove_all(cache());
  std::ofstream(cache()) << "not a folder";
  EXPECT_EQ(compile(source, 90), codes[0]);
  fs::remove(cache());
}

}  // namespace
}  // namespace plait::detail::cuda
