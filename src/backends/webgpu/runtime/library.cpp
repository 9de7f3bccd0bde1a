#include "backends/webgpu/runtime/library.hpp"

#include <cstdlib>

#include "platform/errors.hpp"

namespace plait::detail::webgpu {
namespace {

/// The library's own name, and the one that it has in PyPI's `wgpu`.
std::vector<std::string> wgpu_candidates() {
  if (const char* chosen = std::getenv("PLAIT_WGPU")) return {chosen};
#if defined(__APPLE__)
  return {"libwgpu_native.dylib", "libwgpu_native-release.dylib"};
#elif defined(_WIN32)
  return {"wgpu_native.dll", "wgpu_native-release.dll"};
#else
  return {"libwgpu_native.so", "libwgpu_native-release.so"};
#endif
}

}  // namespace

Wgpu::Wgpu()
    : SharedLibrary(wgpu_candidates(), "wgpu-native",
                    "install version 27 or 29, or set PLAIT_WGPU to its path") {}

int Wgpu::checked_version() const {
  const PLAIT_IMPORT(wgpuGetVersion);
  const int major = static_cast<int>(wgpuGetVersion() >> 24);
  // A build that was not given its version says 0.
  if (major == 0)
    return optional_symbol("wgpuComputePassEncoderSetImmediates") != nullptr ? 29 : 27;
  if (major != 27 && major != 29)
    throw ValueError(text("wgpu-native is version ", major, ", and Plait needs 27 or 29"));
  return major;
}

}  // namespace plait::detail::webgpu
