// Sorts with Highway's vectorized quicksort. Each key carries its position in its low bits, which
// makes the order total and so the sort stable.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>

#include "backends/cpu/backend.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t least_task_work = 1 << 12;
/// A row this long is worth splitting between threads.
constexpr std::int64_t long_row = 1 << 16;

void pack(std::uint64_t& entry, std::uint64_t key, std::uint64_t position) {
  entry = key << 32 | position;
}
void pack(hwy::uint128_t& entry, std::uint64_t key, std::uint64_t position) {
  entry = {position, key};
}
std::uint64_t position_of(std::uint64_t entry) { return entry & 0xFFFFFFFF; }
std::uint64_t position_of(const hwy::uint128_t& entry) { return entry.lo; }

/// Cuts a row into ordered pieces by halving, and sorts those side by side.
template <class Entry>
void sort_in_parallel(Entry* entries, std::int64_t length) {
  const auto cut = [&](std::int64_t piece, std::int64_t pieces) { return length * piece / pieces; };
  std::int64_t pieces = 1;
  for (; pieces < thread_count() && length / pieces >= long_row; pieces *= 2) {
    parallel_for(pieces, [&](std::int64_t i) {
      const std::int64_t begin = cut(i, pieces);
      hwy::VQSelect(entries + begin, cut(i + 1, pieces) - begin, cut(2 * i + 1, 2 * pieces) - begin,
                    hwy::SortAscending());
    });
  }
  parallel_for(pieces, [&](std::int64_t i) {
    hwy::VQSort(entries + cut(i, pieces), cut(i + 1, pieces) - cut(i, pieces),
                hwy::SortAscending());
  });
}

/// `entries` has room for every key, and may be `positions` itself.
template <class Key, class Entry>
void sort_rows(const Key* keys, Entry* entries, std::int64_t* positions, std::int64_t rows,
               std::int64_t length) {
  const bool splits_rows = rows < thread_count();
  parallel_ranges(rows, splits_rows ? rows : ceil_div(least_task_work, length),
                  [&](std::int64_t begin, std::int64_t end) {
                    for (std::int64_t at = begin * length; at < end * length; at += length) {
                      for (std::int64_t i = 0; i < length; ++i)
                        pack(entries[at + i], keys[at + i], i);
                      if (splits_rows) {
                        sort_in_parallel(entries + at, length);
                      } else {
                        hwy::VQSort(entries + at, length, hwy::SortAscending());
                      }
                      for (std::int64_t i = at; i < at + length; ++i)
                        positions[i] = static_cast<std::int64_t>(position_of(entries[i]));
                    }
                  });
}

}  // namespace

void CpuBackend::argsort(const Argsort& argsort, const Array& keys, const Array& output) {
  const std::int64_t length = keys.shape.back();
  const std::int64_t rows = keys.count() / length;
  auto* positions = output.data<std::int64_t>();
  if (keys.dtype == uint32 && length >> 32 == 0) {
    return sort_rows(keys.data<std::uint32_t>(), output.data<std::uint64_t>(), positions, rows,
                     length);
  }
  const Array wide = Array::allocate(*this, keys.shape, complex128, argsort.function());
  visit_among<std::uint32_t, std::uint64_t>(keys.dtype, [&]<class Key>(std::type_identity<Key>) {
    sort_rows(keys.data<Key>(), wide.data<hwy::uint128_t>(), positions, rows, length);
  });
}

}  // namespace plait::detail::cpu
