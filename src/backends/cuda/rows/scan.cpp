#include "backends/cuda/rows/scan_params.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cuda {

void CudaBackend::scan(const Scan& scan, const Array& input, const Array& output) {
  const std::int64_t length = input.shape.back();
  const std::int64_t rows = input.count() / length;
  const int itemsize = input.dtype.itemsize();
  const bool has_short_rows = length <= 32;
  Walk walk;
  if (length > threads_in_block) {
    const bool is_aligned =
        (reinterpret_cast<std::uintptr_t>(input.data()) | length * itemsize) % 16 == 0;
    walk.lanes = is_aligned ? 16 / itemsize : 1;
    // Large tiles would be mostly empty on short rows.
    const int bytes_in_thread = length > 2048 ? 64 : 16;
    walk.unroll = bytes_in_thread / itemsize / walk.lanes;
  }
  const std::int64_t tiles =
      ceil_div(length, std::int64_t{threads_in_block} * walk.lanes * walk.unroll);
  const std::int64_t slot_count = tiles > 1 ? rows * (tiles + tiles / threads_in_block) : 0;
  const Array slots = Array::allocate(*this, {slot_count, itemsize / 4}, uint64, scan.function());
  if (slot_count > 0) fill(slots, 0, scan.function());

  // A lag of 512 tiles, or 8 MB, lets the totals arrive while the tiles are still in L2.
  const std::int64_t lag = tiles == 1 ? 0 : std::min<std::int64_t>(rows * tiles, 512);
  const kernels::ScanParams<> params{.input = input.data(),
                                     .output = output.data(),
                                     .rows = rows,
                                     .length = length,
                                     .tiles = tiles,
                                     .lag = lag,
                                     .slots = slots.data<kernels::uint64>()};
  KernelSpec kernel("backends/cuda/rows/scan.cuh", "ScanKernel");
  kernel.with(walk).with("SHORT_ROWS", has_short_rows).with_total(scan.combine, input.dtype);
  launch(kernel, {has_short_rows ? ceil_div(rows, threads_in_block) : rows * tiles + lag},
         Arguments(params), scan.function());
}

}  // namespace plait::detail::cuda
