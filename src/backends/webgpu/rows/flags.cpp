// Launches the two passes of stream compaction, which serve `nonzero` and boolean indexing.

#include "primitives/rows.hpp"

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {
namespace {

static_assert(CountFlags::tile == std::int64_t{16} * workgroup_size);

ShaderLaunch flags_kernel(WebGpuBackend& backend, const Array& flags, bool locates,
                          const char* function) {
  ShaderLaunch kernel(backend, function);
  kernel.define_scan(Combine::add, uint32,
                     locates ? CountFlags::tile : std::int64_t{2} * workgroup_size);
  kernel.define("LOCATES", locates);
  kernel.pass("count", flags.count());
  kernel.read("x", flags, {flags.offset % 4 == 0 ? Access::packed : Access::strided, 1});
  return kernel;
}

}  // namespace

void WebGpuBackend::count_flags(const CountFlags& count, const Array& flags, const Array& output) {
  ShaderLaunch kernel = flags_kernel(*this, flags, false, count.function());
  kernel.write("y", output);
  kernel.run("flags", output.count());
}

void WebGpuBackend::locate_flags(const LocateFlags& locate, const Array& flags, const Array& ends,
                                 const Array& output) {
  const Layout rows = Layout::row_major(flags.shape);
  Dims axes;
  for (int axis = 0; axis < rows.rank(); ++axis) {
    axes = joined(axes, {rows.strides[axis], rows.shape[axis], 0, 0});
  }
  ShaderLaunch kernel = flags_kernel(*this, flags, true, locate.function());
  kernel.pass("rank", flags.rank());
  kernel.pass_rows("axes", axes);
  kernel.read("ends", ends);
  kernel.write("y", output);
  kernel.run("flags", ends.count());
}

}  // namespace plait::detail::webgpu
