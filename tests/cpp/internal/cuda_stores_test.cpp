// Checks the width of generated stores, in an NVRTC that another library has used.

#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "backends/cuda/rows/row_source.hpp"
#include "backends/cuda/runtime/compiler.hpp"
#include "backends/cuda/runtime/libraries.hpp"
#include "ir/builder.hpp"

namespace plait::detail::cuda {
namespace {

/// Or the empty string, if compiling fails.
std::string ptx_with_cudnns_options(const std::string& source) {
  constexpr std::array options{"--gpu-architecture=compute_90", "--std=c++17",
                               "--device-as-default-execution-space", "-Xnvvm=-Xopt",
                               "-Xnvvm=-alias-set-saturation-threshold=0"};
  const auto& nvrtc = library<Nvrtc>();
  nvrtcProgram program = nullptr;
  const Headers& headers = Headers::embedded();
  nvrtc.nvrtcCreateProgram(&program, source.c_str(), "test.cu",
                           static_cast<int>(headers.names.size()), headers.texts.data(),
                           headers.names.data());
  std::string ptx;
  if (nvrtc.nvrtcCompileProgram(program, options.size(), options.data()) == NVRTC_SUCCESS) {
    std::size_t size = 0;
    nvrtc.nvrtcGetPTXSize(program, &size);
    ptx.resize(size);
    nvrtc.nvrtcGetPTX(program, ptx.data());
  }
  nvrtc.nvrtcDestroyProgram(&program);
  return ptx;
}

[[noreturn]] void print_stores_of_long_rows() {
  Builder builder("test");
  const Value x = widen(builder.input(bfloat16));
  const Program* program =
      Program::intern(builder.finish({cast(x / spread(row_sum(x)), bfloat16)}));
  const RowVariant variant{RowProgram::of(*program, {Extent::element}),
                           {.lanes = 8},
                           {.group_size = 512, .vectors = 4, .block = 512, .holds_row = false},
                           {Access::packed, Access::packed},
                           {false}};
  const std::string ptx = ptx_with_cudnns_options(variant.spec().source());
  for (auto at = ptx.find("st.global"); at != std::string::npos; at = ptx.find("st.global", at + 1))
    std::cerr << ptx.substr(at, ptx.find(' ', at) - at) << ' ';
  std::_Exit(0);
}

// In a process of its own, since the options stay in force for every later program.
TEST(CudaStoresDeathTest, StayWholeAfterCudnn) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // Four vectors for a whole span, and four for the rest of the row.
  EXPECT_EXIT(print_stores_of_long_rows(), testing::ExitedWithCode(0),
              R"(^(st\.global\.v4\.[bu]32 ){8}$)");
}

}  // namespace
}  // namespace plait::detail::cuda
