#include "backends/webgpu/runtime/library.hpp"

#include "platform/errors.hpp"

namespace plait::detail::webgpu {

// The library has the second name in PyPI's `wgpu`.
Wgpu::Wgpu()
    : SharedLibrary(
          {.name = "wgpu-native",
           .files = chosen_or("PLAIT_WGPU", joined({os::library_files("wgpu_native"),
                                                    os::library_files("wgpu_native-release")})),
           .remedy = "install version 27 or 29, as `pip install wgpu` does for Python, or set "
                     "PLAIT_WGPU to its path"}) {}

int Wgpu::checked_version() const {
  const PLAIT_IMPORT(wgpuGetVersion);
  const int major = static_cast<int>(wgpuGetVersion() >> 24);
  // A build that was not given its version says 0.
  if (major == 0)
    return optional_symbol("wgpuComputePassEncoderSetImmediates") != nullptr ? 29 : 27;
  if (major != 27 && major != 29)
    throw ValueError(text(file(), " is wgpu-native ", major, ", and Plait needs 27 or 29"));
  return major;
}

}  // namespace plait::detail::webgpu
