#include "embedded/sort.hpp"

#include <bit>

#include "backends/cuda/runtime/backend.hpp"
#include "embedded/block_sum.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cuda {
namespace {

constexpr int digit_bits = 8;
/// Up to here a sorting network takes fewer steps than a radix pass for each byte.
constexpr std::int64_t short_row = 512;

/// `Stage` in `sort.cuh`.
enum Stage : std::uint8_t { short_rows, whole_row, count_digits, move_by_digit };

/// `Arguments` in `sort.cuh`.
struct Pass {
  const void* elements = nullptr;
  const void* positions = nullptr;
  const void* moved_elements = nullptr;
  const void* moved_positions = nullptr;
  const void* result = nullptr;
  const void* places = nullptr;
  std::int64_t rows = 0;
  std::int64_t length = 0;
  std::int64_t tiles = 1;
  std::int64_t shift = 0;
  std::int64_t flipped = 0;
};

}  // namespace

void CudaBackend::sort(const Sort& sort, const Array& input, const Array& output) {
  const char* function = sort.function();
  const bool with_positions = sort.result == Sort::Result::positions;
  const std::int64_t length = input.shape.back();
  Pass pass{.elements = input.data(),
            .rows = input.count() / length,
            .length = length,
            .flipped = sort.descending ? -1 : 0};
  // As many elements as fit in shared memory beside their positions.
  const bool is_wide = length >> 31 != 0;
  Walk walk{.unroll = input.dtype.itemsize() == 4 && !is_wide ? 16 : 8, .is_wide = is_wide};
  const auto run = [&](Stage stage, std::int64_t blocks) {
    Kernel kernel(embedded::sort);
    kernel.with(walk).with("STAGE", stage).with("WITH_POSITIONS", with_positions);
    kernel.with("Element", input.dtype).with("Key", unsigned_type(input.dtype.itemsize()));
    launch(kernel.after(embedded::block_sum), {blocks}, Arguments(pass), function);
  };

  const auto padded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(length));
  if (padded <= threads_in_block * walk.unroll) {
    walk.unroll = static_cast<int>(std::max(padded, short_row) / threads_in_block);
    (with_positions ? pass.result : pass.moved_elements) = output.data();
    pass.shift = length > short_row ? sort.key_bits : std::countr_zero<std::uint64_t>(padded);
    return length > short_row ? run(whole_row, pass.rows)
                              : run(short_rows, ceil_div(pass.rows * padded, short_row));
  }

  pass.tiles = ceil_div(length, threads_in_block * walk.unroll);
  const DType index = is_wide ? int64 : int32;
  const Array places =
      Array::allocate(*this, {pass.rows, pass.tiles << digit_bits}, index, function);
  const Array elements = Array::allocate(*this, {2, input.count()}, input.dtype, function);
  const Array positions =
      Array::allocate(*this, {2, with_positions ? input.count() : 0}, index, function);
  pass.places = places.data();
  for (; pass.shift < sort.key_bits; pass.shift += digit_bits) {
    const auto half = [&](const Array& buffers) {
      return buffers.data() + pass.shift / digit_bits % 2 * buffers.byte_count() / 2;
    };
    pass.moved_elements = half(elements);
    pass.moved_positions = half(positions);
    if (pass.shift + digit_bits >= sort.key_bits)
      (with_positions ? pass.result : pass.moved_elements) = output.data();
    run(count_digits, pass.rows * pass.tiles);
    scan(Scan(function, Combine::add), places, places);
    run(move_by_digit, pass.rows * pass.tiles);
    pass.elements = pass.moved_elements;
    pass.positions = pass.moved_positions;
  }
}

}  // namespace plait::detail::cuda
