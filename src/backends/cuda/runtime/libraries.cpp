#include "backends/cuda/runtime/libraries.hpp"

#include <utility>

#include "platform/errors.hpp"

namespace plait::detail::cuda {
namespace {

/// Products with 2:4 sparsity need `mma.sp::ordered_metadata`, which came with it.
constexpr std::pair oldest_nvrtc{12, 5};

std::string toolkit_remedy() {
  return text("install CUDA ", toolkit_major, "'s libraries, as `pip install plait[cuda",
              toolkit_major == 12 ? "12" : "", "]` does for Python, or set CUDA_HOME to a toolkit");
}

}  // namespace

LibrarySearch toolkit_library(const char* name, const char* stem, int version,
                              const char* function) {
  return {.name = name,
          .function = function,
          .files = os::library_files(stem, {text(version)}),
          .folders = cuda_folders(),
          .remedy = toolkit_remedy()};
}

Nvrtc::Nvrtc() : SharedLibrary(toolkit_library("NVRTC", "nvrtc", toolkit_major, nullptr)) {
  // NVRTC opens this by its bare name, so it finds only one that is loaded or on the system's path.
  const SharedLibrary builtins({.name = "NVRTC's builtins",
                                .files = os::library_files("nvrtc-builtins", {version}),
                                .folders = {file().parent_path(), system_search},
                                .remedy = toolkit_remedy()});
}

std::string Nvrtc::checked_version() const {
  const PLAIT_IMPORT(nvrtcVersion);
  std::pair found{0, 0};
  nvrtcVersion(&found.first, &found.second);
  const auto spelled = [](std::pair<int, int> v) { return text(v.first, '.', v.second); };
  if (found < oldest_nvrtc) {
    throw ValueError(text(file(), " is NVRTC ", spelled(found), ", and Plait needs ",
                          spelled(oldest_nvrtc), " or later; ", toolkit_remedy()));
  }
  return spelled(found);
}

void fail_driver(CUresult result, const char* function) {
  const char* message = nullptr;
  driver().cuGetErrorString(result, &message);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<MemoryError>(function, "CUDA is out of memory");
  fail<Error>(function, "CUDA error ", static_cast<int>(result), ": ",
              message != nullptr ? message : "unknown error");
}

}  // namespace plait::detail::cuda
