#include "backends/cuda/entry.hpp"
#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {
namespace {

constexpr int oldest_capability = 80;

/// If there is no usable GPU, the exception says why.
std::vector<Backend*> find_gpus() {
  check(driver().cuInit(0), "the NVIDIA driver did not start");
  int version = 0;
  check(driver().cuDriverGetVersion(&version), "cuda");
  if (version / 1000 < toolkit_major) {
    throw Error(text("the NVIDIA driver supports CUDA ", version / 1000,
                     ", and this Plait was built for CUDA ", toolkit_major,
                     "; update the driver, or build Plait with an older toolkit"));
  }
  library<Nvrtc>();

  int count = 0;
  check(driver().cuDeviceGetCount(&count), "cuda");
  if (count == 0) throw Error("there is no NVIDIA GPU");
  std::vector<Backend*> gpus;
  for (int index = 0; index < count; ++index) {
    CUdevice handle = 0;
    check(driver().cuDeviceGet(&handle, index), "cuda");
    auto gpu = std::make_unique<CudaBackend>(index, handle);
    if (gpu->capability() >= oldest_capability) gpus.push_back(gpu.release());
  }
  if (gpus.empty()) throw Error("no GPU has compute capability 8.0 or later");
  return gpus;
}

}  // namespace

const Discovery& discover() {
  static const Discovery* found = [] {
    try {
      return new Discovery{find_gpus(), ""};
    } catch (const Error& reason) {
      return new Discovery{{}, reason.what()};
    }
  }();
  return *found;
}

}  // namespace plait::detail::cuda
