// Searches of rows: for an extreme, and for the places of elements in a sorted row.

#include <array>
#include <cstring>
#include <vector>

#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cpu {
namespace {

/// A part of a row stays in L1 between its fold and the search for that fold's result.
constexpr std::int64_t searched_part_bytes = 16 << 10;
constexpr std::int64_t least_searched_bytes = 256 << 10;

/// Branchless searches, a group at a time so that their loads overlap.
template <class Key>
void count_smaller(const Key* sorted, std::int64_t size, const Key* sought, std::int64_t count,
                   bool counts_equal, std::int64_t* counts) {
  constexpr std::int64_t group = 16;
  for (std::int64_t first = 0; first < count; first += group) {
    const std::int64_t n = std::min(group, count - first);
    // Those up to a key are those less than its successor. The greatest key has none.
    std::array<Key, group> bounds{};
    for (std::int64_t i = 0; i < n; ++i) bounds[i] = sought[first + i] + counts_equal;
    std::array<std::int64_t, group> passed{};
    for (std::int64_t left = size; left > 1; left -= left / 2) {
      const Key* middle = sorted + left / 2 - 1;
      for (std::int64_t i = 0; i < group; ++i)
        passed[i] += -static_cast<std::int64_t>(middle[passed[i]] < bounds[i]) & (left / 2);
    }
    for (std::int64_t i = 0; i < n; ++i) {
      const bool is_greatest = bounds[i] < sought[first + i];
      counts[first + i] = is_greatest ? size : passed[i] + (sorted[passed[i]] < bounds[i]);
    }
  }
}

}  // namespace

// A long row is folded in parts, and only the part with the extreme is read again.
void CpuBackend::find_extreme(const FindExtreme& find, const Array& input, const Array& output) {
  const TileKernel locate = locate_kernel(opcode_of(find.combine), input.dtype);
  const std::int64_t size = input.dtype.itemsize();
  const std::int64_t length = input.shape.back();
  const std::int64_t part = searched_part_bytes / size;
  const std::int64_t parts = ceil_div(length, part);
  auto* positions = output.data<std::int64_t>();
  const auto run_part = [&, elements = input.data()](TileKernel kernel, void* result,
                                                     std::int64_t row, std::int64_t i) {
    kernel(result, elements + (row * length + i * part) * size, nullptr, nullptr,
           std::min(part, length - i * part));
  };
  const std::int64_t grain = least_searched_bytes / (std::min(part, length) * size + 512);
  if (parts == 1) {
    return parallel_ranges(output.count(), grain, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) run_part(locate, positions + row, row, 0);
    });
  }
  const TileKernel fold = fold_kernel(opcode_of(find.combine), input.dtype);
  std::vector<std::byte> extremes(output.count() * parts * size);
  parallel_ranges(output.count() * parts, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i)
      run_part(fold, &extremes[i * size], i / parts, i % parts);
  });
  parallel_ranges(output.count(), grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      std::int64_t best = 0;
      locate(&best, &extremes[row * parts * size], nullptr, nullptr, parts);
      run_part(locate, positions + row, row, best);
      positions[row] += best * part;
    }
  });
}

void CpuBackend::search(const Search& search, const Array& sorted, const Array& sought,
                        const Array& output) {
  const std::int64_t size = sorted.shape.back();
  const std::int64_t length = sought.shape.back();
  const auto run = [&]<class Key>(const Key* rows) {
    parallel_ranges(output.count(), 4096, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t at = begin, n = 0; at < end; at += n) {
        n = std::min(end - at, length - at % length);
        count_smaller(rows + at / length * size, size, sought.data<Key>() + at, n,
                      search.counts_equal, output.data<std::int64_t>() + at);
      }
    });
  };
  sorted.dtype == uint32 ? run(sorted.data<std::uint32_t>()) : run(sorted.data<std::uint64_t>());
}

}  // namespace plait::detail::cpu
