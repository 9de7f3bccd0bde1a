#include "backends/cuda/libraries.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "core/errors.hpp"

namespace plait::detail::cuda {

SharedLibrary::SharedLibrary(const std::string& file, const char* description)
    : file_(file), handle_(dlopen(file.c_str(), RTLD_LAZY)) {
  if (handle_ != nullptr) return;
  const std::string reason = dlerror();
  for (const char* toolkit : std::initializer_list<const char*>{
           std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda"}) {
    if (toolkit != nullptr) handle_ = dlopen(text(toolkit, "/lib64/", file).c_str(), RTLD_LAZY);
    if (handle_ != nullptr) return;
  }
  throw ValueError(text(description, " could not be loaded (", reason, ')'));
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) throw ValueError(text(file_, " is too old: it lacks ", name));
  return address;
}

Nvrtc::Nvrtc()
    : SharedLibrary(toolkit_file("libnvrtc"), "NVRTC, of the CUDA toolkit that CUDA_HOME names,") {}

std::string toolkit_file(const char* name) { return text(name, ".so.", CUDA_VERSION / 1000); }

void fail_driver(CUresult result, const char* function) {
  const char* message = nullptr;
  driver().cuGetErrorString(result, &message);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<MemoryError>(function, "CUDA is out of memory");
  fail<Error>(function, "CUDA error ", static_cast<int>(result), ": ",
              message != nullptr ? message : "unknown error");
}

}  // namespace plait::detail::cuda
