// Reads single rows of a packed weight back as plain numbers.

#include <cstring>

#include "backends/cpu/packed/layout.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/simd/strided.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/indexing.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;
using std::uint32_t;

/// The least number of elements that is worth waking a thread to unpack.
constexpr int64_t least_unpacked_elements = 1 << 15;

/// `row` is the row's share of its tile's first cell.
template <int bits>
void unpack_quads(const std::byte* row, int64_t count, std::byte* codes) {
  constexpr int64_t cell_bytes = 4 * tile_rows;
  for (int64_t first = 0; first < count; first += slice_terms, row += bits * cell_bytes) {
#pragma GCC unroll 8
    for (int quad = 0; quad < slice_quads; ++quad) {
      // A row may end in the middle of a slice.
      if (quad == slice_quads / 2 && first + slice_terms > count) return;
      const auto plane = [&](const BitPlace& place) {
        uint32_t word = 0;
        std::memcpy(&word, row + place.cell * cell_bytes, sizeof word);
        return (word >> place.shift & ((1U << place.bits) - 1) * 0x01010101U) << place.from_bit;
      };
      const auto [low, high] = planes_of(bits, quad);
      const uint32_t four = plane(low) | plane(high);
      std::memcpy(codes + first + int64_t{4} * quad, &four, sizeof four);
    }
  }
}

void unpack_row(const Section& section, const std::byte* row, int64_t count, std::byte* numbers) {
  const int width = section.width;
  if (section.has_quads) {
    visit_code_bits(width, [&](auto bits) { unpack_quads<bits()>(row, count, numbers); });
  } else if (width >= 8) {
    copy_strided(numbers, width / 8, row, section.cell_bytes(), count, width / 8);
  } else {
    const auto mask = static_cast<std::byte>((1 << width) - 1);
    for (int64_t i = 0, bit = 0; i < count; ++i, bit += width)
      numbers[i] = row[(bit >> 3) * tile_rows] >> (bit & 7) & mask;
  }
}

}  // namespace

void CpuBackend::unpack_weight(const UnpackWeight& unpack, Arrays inputs, Arrays outputs) {
  const PackedShape& shape = unpack.shape;
  const TileLayout layout(shape);
  const std::byte* weight = inputs[UnpackWeight::words]->data();
  const Array& rows = *inputs[UnpackWeight::rows];
  const int64_t all_rows = shape.experts * shape.out;
  const int64_t grain = ceil_div(least_unpacked_elements, shape.in);
  parallel_ranges(rows.count(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t index = rows.data<int64_t>()[i];
      if (index < -all_rows || index >= all_rows) fail_index(unpack.function(), index, all_rows);
      const int64_t through_experts = index < 0 ? index + all_rows : index;
      const int64_t row = through_experts % shape.out;
      const int64_t tile = through_experts / shape.out * layout.tiles_per_expert + row / tile_rows;
      std::size_t next = 0;
      for (const Section& section : layout.sections) {
        if (section.cells == 0) continue;
        const Array& output = *outputs[next++];
        const int64_t count = output.shape[1];
        unpack_row(section, weight + section.offset_of(tile) + row % tile_rows * section.row_bytes,
                   count, output.data() + i * count * output.dtype.itemsize());
      }
    }
  });
}

}  // namespace plait::detail::cpu
