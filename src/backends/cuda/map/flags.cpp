#include "embedded/flags.hpp"

#include "backends/cuda/runtime/backend.hpp"
#include "embedded/block_sum.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cuda {
namespace {

static_assert(CountFlags::tile == std::int64_t{16} * threads_in_block);

void launch_over_tiles(CudaBackend& backend, const Array& flags, const Shape& shape,
                       const Array& counts, const void* coordinates, const char* function) {
  Loop loop(shape, shape.size());
  for (int axis = 0; axis < loop.rank(); ++axis) loop.stride(axis, axis) = 1;
  Arguments arguments;
  arguments.add_pointer(flags.data());
  arguments.add_pointer(counts.data());
  arguments.add_pointer(coordinates);
  arguments.add_loop(loop);
  Kernel kernel(embedded::flags);
  kernel.with({.rank = loop.rank(), .is_wide = is_wide({&loop})})
      .with("LOCATES", coordinates != nullptr);
  backend.launch(kernel.after(embedded::block_sum), {counts.count()}, arguments, function);
}

}  // namespace

void CudaBackend::count_flags(const CountFlags& count, const Array& flags, const Array& output) {
  launch_over_tiles(*this, flags, {flags.count()}, output, nullptr, count.function());
}

void CudaBackend::locate_flags(const LocateFlags& locate, const Array& flags, const Array& ends,
                               const Array& output) {
  launch_over_tiles(*this, flags, flags.shape, ends, output.data(), locate.function());
}

}  // namespace plait::detail::cuda
