#include "backends/cuda/map/flags_params.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cuda {
namespace {

static_assert(CountFlags::tile == std::int64_t{16} * threads_in_block);

void launch_over_tiles(CudaBackend& backend, const Array& flags, const Shape& shape,
                       const Array& counts, kernels::int64* coordinates, const char* function) {
  Loop loop(shape, shape.size());
  for (int axis = 0; axis < loop.rank(); ++axis) loop.stride(axis, axis) = 1;
  const Arguments arguments = flags_arguments({.flags = flags.data<std::uint8_t>(),
                                               .counts = counts.data<kernels::int64>(),
                                               .coordinates = coordinates},
                                              loop);
  KernelSpec kernel("backends/cuda/map/flags.cuh", "FlagsKernel");
  kernel.with({.rank = loop.rank(), .is_wide = is_wide({&loop})})
      .with("LOCATES", coordinates != nullptr);
  backend.launch(kernel, {counts.count()}, arguments, function);
}

}  // namespace

void CudaBackend::count_flags(const CountFlags& count, const Array& flags, const Array& output) {
  launch_over_tiles(*this, flags, {flags.count()}, output, nullptr, count.function());
}

void CudaBackend::locate_flags(const LocateFlags& locate, const Array& flags, const Array& ends,
                               const Array& output) {
  launch_over_tiles(*this, flags, flags.shape, ends, output.data<kernels::int64>(),
                    locate.function());
}

}  // namespace plait::detail::cuda
