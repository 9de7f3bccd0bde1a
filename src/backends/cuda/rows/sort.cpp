#include <bit>

#include "backends/cuda/rows/sort_params.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cuda {
namespace {

using kernels::radix_bits;
using kernels::SortStage;

/// Up to here a bitonic sort takes fewer steps than a radix pass for each byte.
constexpr std::int64_t short_row = 512;

}  // namespace

void CudaBackend::sort(const Sort& sort, const Array& input, const Array& output) {
  const char* function = sort.function();
  const bool with_positions = sort.result == Sort::Result::positions;
  const std::int64_t length = input.shape.back();
  kernels::SortParams<> pass{.elements = input.data(),
                             .rows = input.count() / length,
                             .length = length,
                             .flipped = sort.descending ? ~0ULL : 0};
  const bool is_wide = length >> 31 != 0;
  // A tile has as many elements as fit in shared memory beside their positions.
  Walk walk{.unroll = input.dtype.itemsize() == 4 && !is_wide ? 16 : 8, .is_wide = is_wide};
  const auto run = [&](SortStage stage, std::int64_t blocks) {
    KernelSpec kernel("backends/cuda/rows/sort.cuh", "SortKernel");
    kernel.with(walk).with("STAGE", stage).with("WITH_POSITIONS", with_positions);
    kernel.with("Element", input.dtype).with("Key", unsigned_type(input.dtype.itemsize()));
    launch(kernel, {.blocks_x = blocks, .is_mergeable = stage == SortStage::bitonic},
           Arguments(pass), function);
  };
  const auto write_to_output = [&] {
    if (with_positions) {
      pass.result = output.data<kernels::int64>();
    } else {
      pass.moved_elements = output.data();
    }
  };

  const auto padded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(length));
  if (padded <= threads_in_block * walk.unroll) {
    walk.unroll = static_cast<int>(std::max(padded, short_row) / threads_in_block);
    write_to_output();
    pass.shift = length > short_row ? sort.key_bits : std::countr_zero<std::uint64_t>(padded);
    return length > short_row ? run(SortStage::block_radix, pass.rows)
                              : run(SortStage::bitonic, ceil_div(pass.rows * padded, short_row));
  }

  pass.tiles = ceil_div(length, threads_in_block * walk.unroll);
  const DType index = is_wide ? int64 : int32;
  const Array histograms =
      Array::allocate(*this, {pass.rows, pass.tiles << radix_bits}, index, function);
  const Array elements = Array::allocate(*this, {2, input.count()}, input.dtype, function);
  const Array positions =
      Array::allocate(*this, {2, with_positions ? input.count() : 0}, index, function);
  pass.histograms = histograms.data();
  for (; pass.shift < sort.key_bits; pass.shift += radix_bits) {
    const auto half = [&](const Array& buffers) {
      return buffers.data() + pass.shift / radix_bits % 2 * buffers.byte_count() / 2;
    };
    pass.moved_elements = half(elements);
    pass.moved_positions = half(positions);
    if (pass.shift + radix_bits >= sort.key_bits) write_to_output();
    run(SortStage::count_digits, pass.rows * pass.tiles);
    scan(Scan(function, Combine::add), histograms, histograms);
    run(SortStage::move_by_digit, pass.rows * pass.tiles);
    pass.elements = pass.moved_elements;
    pass.positions = pass.moved_positions;
  }
}

}  // namespace plait::detail::cuda
