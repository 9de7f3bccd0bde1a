#include "backends/cuda/runtime/libraries.hpp"

#include <cstdlib>

#include "platform/errors.hpp"

namespace plait::detail::cuda {

std::vector<std::string> toolkit_folders() {
  std::vector<std::string> folders;
  for (const char* toolkit : std::initializer_list<const char*>{
           std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda"}) {
    if (toolkit != nullptr) folders.push_back(text(toolkit, "/lib64"));
  }
  return folders;
}

Nvrtc::Nvrtc()
    : SharedLibrary(toolkit_file("libnvrtc"), "NVRTC, of the CUDA toolkit that CUDA_HOME names,",
                    toolkit_folders()) {}

std::string toolkit_file(const char* name) { return text(name, ".so.", CUDA_VERSION / 1000); }

void fail_driver(CUresult result, const char* function) {
  const char* message = nullptr;
  driver().cuGetErrorString(result, &message);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<MemoryError>(function, "CUDA is out of memory");
  fail<Error>(function, "CUDA error ", static_cast<int>(result), ": ",
              message != nullptr ? message : "unknown error");
}

}  // namespace plait::detail::cuda
