// Stream compaction in two passes: count the set flags of each tile, then write their coordinates.
// Flags are packed 64 at a time into a bit mask, with SWAR (SIMD within a register).

#include <bit>
#include <cstring>

#include "backends/cpu/runtime/backend.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t least_task_tiles = 16;

/// A bit for each of 64 bytes, set if the byte is not zero.
std::uint64_t bits_of(const std::byte* flags) {
  constexpr std::uint64_t low_bits = 0x7F7F7F7F7F7F7F7F;
  std::uint64_t bits = 0;
#pragma GCC unroll 8
  for (int i = 0; i < 64; i += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, flags + i, sizeof word);
    const std::uint64_t top_bits = (((word & low_bits) + low_bits) | word) & ~low_bits;
    bits |= top_bits * 0x0002040810204081 >> 56 << i;  // The product gathers them in its top byte.
  }
  return bits;
}

/// Calls `visit(position, bits)` for each 64 flags of some tiles.
template <class Visit>
void for_each_word(const Array& flags, std::int64_t first_tile, std::int64_t end_tile,
                   const Visit& visit) {
  const std::byte* bytes = flags.data();
  const std::int64_t end = std::min(flags.count(), end_tile * CountFlags::tile);
  std::int64_t at = first_tile * CountFlags::tile;
  for (; at + 64 <= end; at += 64) visit(at, bits_of(bytes + at));
  if (at == end) return;
  std::array<std::byte, 64> padded{};
  std::copy(bytes + at, bytes + end, padded.begin());
  visit(at, bits_of(padded.data()));
}

/// Writes the coordinates for some tiles from `next` on. `Outer` is the rank less one, if known.
template <int Outer>
void locate(const Array& flags, std::int64_t first_tile, std::int64_t end_tile,
            std::int64_t* next) {
  const int outer = Outer >= 0 ? Outer : flags.rank() - 1;
  const std::int64_t row_length = flags.shape.back();
  std::array<std::int64_t, max_rank> row{};
  std::int64_t row_start = -row_length;
  for_each_word(flags, first_tile, end_tile, [&](std::int64_t first, std::uint64_t bits) {
    for (; bits != 0; bits &= bits - 1) {
      const std::int64_t position = first + std::countr_zero(bits);
      if (position - row_start >= row_length) [[unlikely]] {
        std::int64_t rest = position / row_length;
        row_start = rest * row_length;
        for (int axis = outer - 1; axis >= 0; rest /= flags.shape[axis--])
          row[axis] = rest % flags.shape[axis];
      }
      for (int axis = 0; axis < outer; ++axis) *next++ = row[axis];
      *next++ = position - row_start;
    }
  });
}

}  // namespace

void CpuBackend::count_flags(const CountFlags& /*count*/, const Array& flags, const Array& output) {
  parallel_ranges(output.count(), least_task_tiles, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t tile = begin; tile < end; ++tile) {
      std::int64_t set = 0;
      for_each_word(flags, tile, tile + 1,
                    [&](std::int64_t, std::uint64_t bits) { set += std::popcount(bits); });
      output.data<std::int64_t>()[tile] = set;
    }
  });
}

void CpuBackend::locate_flags(const LocateFlags& /*locate*/, const Array& flags, const Array& ends,
                              const Array& output) {
  const auto kernel = flags.rank() == 1 ? locate<0> : flags.rank() == 2 ? locate<1> : locate<-1>;
  parallel_ranges(ends.count(), least_task_tiles, [&](std::int64_t begin, std::int64_t end) {
    const std::int64_t before = begin == 0 ? 0 : ends.data<std::int64_t>()[begin - 1];
    kernel(flags, begin, end, output.data<std::int64_t>() + before * flags.rank());
  });
}

}  // namespace plait::detail::cpu
