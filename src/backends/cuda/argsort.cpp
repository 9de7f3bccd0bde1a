#include <bit>

#include "backends/cuda/backend.hpp"
#include "embedded/sort.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cuda {
namespace {

constexpr int digit_bits = 8;
enum Stage : std::uint8_t { whole_rows, count_digits, move_by_digit };

/// `Arguments` in `sort.cuh`.
struct Pass {
  const void* keys = nullptr;
  const void* positions = nullptr;
  const void* moved_keys = nullptr;
  const void* moved_positions = nullptr;
  const void* result = nullptr;
  const void* places = nullptr;
  std::int64_t rows = 0;
  std::int64_t length = 0;
  std::int64_t tiles = 0;
  std::int64_t shift = 0;

  Arguments arguments() const {
    Arguments words;
    for (const void* pointer : {keys, positions, moved_keys, moved_positions, result, places})
      words.add_pointer(pointer);
    for (const std::int64_t word : {rows, length, tiles, shift}) words.add(word);
    return words;
  }
};

}  // namespace

void CudaBackend::argsort(const Argsort& argsort, const Array& keys, const Array& output) {
  const char* function = argsort.function();
  const std::int64_t length = keys.shape.back();
  Pass pass{.keys = keys.data(),
            .result = output.data(),
            .rows = keys.count() / length,
            .length = length};
  // As many keys as fit in shared memory beside their positions.
  const bool is_wide = length >> 31 != 0;
  const Walk walk{.unroll = keys.dtype == uint32 && !is_wide ? 16 : 8, .is_wide = is_wide};
  const std::int64_t tile = std::int64_t{threads_in_block} * walk.unroll;
  const auto run = [&](Stage stage, std::int64_t blocks) {
    Arguments arguments = pass.arguments();
    launch(Kernel(embedded::sort).with(walk).with("STAGE", stage).with("Key", keys.dtype), {blocks},
           arguments, function);
  };
  if (length <= tile) {
    pass.shift = std::bit_width<std::uint64_t>(length - 1);
    return run(whole_rows, ceil_div(pass.rows << pass.shift, tile));
  }

  pass.tiles = ceil_div(length, tile);
  const DType index = is_wide ? int64 : int32;
  const Array places =
      Array::allocate(*this, {pass.rows, pass.tiles << digit_bits}, index, function);
  const Array key_buffers = Array::allocate(*this, {2, keys.count()}, keys.dtype, function);
  const Array position_buffers = Array::allocate(*this, {2, keys.count()}, index, function);
  pass.places = places.data();
  for (; pass.shift < argsort.key_bits; pass.shift += digit_bits) {
    const auto half = [&](const Array& buffers) {
      return buffers.data() + pass.shift / digit_bits % 2 * buffers.byte_count() / 2;
    };
    pass.moved_keys = pass.shift + digit_bits < argsort.key_bits ? half(key_buffers) : nullptr;
    pass.moved_positions = half(position_buffers);
    run(count_digits, pass.rows * pass.tiles);
    scan(Scan(function, Combine::add), places, places);
    run(move_by_digit, pass.rows * pass.tiles);
    pass.keys = pass.moved_keys;
    pass.positions = pass.moved_positions;
  }
}

}  // namespace plait::detail::cuda
