// Sorts with Highway's vectorized quicksort, which is not stable by itself.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/backend.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "primitives/builder.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t least_task_work = 1 << 12;
/// A row this long is worth splitting between threads.
constexpr std::int64_t long_row = 1 << 16;

/// Calls `visit(offset, pieces)` for each row, with the number of threads that it may keep busy.
template <class Visit>
void for_each_row(const Array& rows, const Visit& visit) {
  const std::int64_t length = rows.shape.back();
  const std::int64_t count = rows.count() / length;
  const bool splits = count < thread_count() && length >= long_row;
  const auto visit_rows = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row)
      visit(row * length, splits ? thread_count() : 1);
  };
  parallel_ranges(count, splits ? count : ceil_div(least_task_work, length), visit_rows);
}

/// Cuts a row into ordered pieces by halving, and sorts those side by side.
template <class Entry>
void sort_row(Entry* entries, std::int64_t length, int threads) {
  const auto cut = [&](std::int64_t piece, std::int64_t pieces) { return length * piece / pieces; };
  std::int64_t pieces = 1;
  for (; pieces < threads && length / pieces >= long_row; pieces *= 2) {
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

/// An unsigned integer that is ordered as x is sorted.
template <class T, class Key = hwy::MakeUnsigned<T>>
Key key_of(T x) {
  constexpr Key top_bit = Key{1} << (8 * sizeof(T) - 1);
  const auto bits = std::bit_cast<Key>(x);
  if constexpr (std::is_floating_point_v<T>) {
    const Key sign = -(bits / top_bit);
    return std::isnan(x) ? ~Key{0} : top_bit + (((bits & ~top_bit) ^ sign) - sign);
  } else {
    return std::is_signed_v<T> ? bits ^ top_bit : bits;
  }
}

void pack(std::uint64_t& entry, std::uint64_t key, std::uint64_t position) {
  entry = key << 32 | position;
}
void pack(hwy::uint128_t& entry, std::uint64_t key, std::uint64_t position) {
  entry = {position, key};
}
std::int64_t position_of(std::uint64_t entry) { return static_cast<std::uint32_t>(entry); }
std::int64_t position_of(const hwy::uint128_t& entry) {
  return static_cast<std::int64_t>(entry.lo);
}

/// Each key carries its position in its low bits, which makes the order total. `entries` has room
/// for every key, and may be the output itself.
template <class T, class Entry>
void sort_positions(const Array& input, bool descending, Entry* entries, const Array& output) {
  const std::int64_t length = input.shape.back();
  const auto flipped = -static_cast<hwy::MakeUnsigned<T>>(descending);
  for_each_row(input, [&](std::int64_t at, int threads) {
    const T* elements = input.data<T>() + at;
    Entry* row = entries + at;
    for (std::int64_t i = 0; i < length; ++i) pack(row[i], key_of(elements[i]) ^ flipped, i);
    sort_row(row, length, threads);
    std::transform(row, row + length, output.data<std::int64_t>() + at,
                   [](const Entry& entry) { return position_of(entry); });
  });
}

/// Copies, with infinity in place of NaN.
template <class T>
const Program& without_nan() {
  static const Program* program = [] {
    Builder builder("sort");
    const Value x = builder.input(dtype_of<T>);
    return Program::intern(builder.finish(
        {std::is_integral_v<T> ? x : where(isnan(x), std::numeric_limits<double>::infinity(), x)}));
  }();
  return *program;
}

/// Zeros and NaNs are the only equal elements that can be told apart. Puts the originals back in
/// their order, or in reverse for a row that is about to be reversed.
template <class T>
void restore_equal_floats(std::span<const T> original, std::span<T> sorted, bool reversed) {
  const auto restore = [&](auto end, auto belongs) {
    auto begin = end - std::ranges::count_if(original, belongs);
    std::ranges::copy_if(original, begin, belongs);
    if (reversed) std::reverse(begin, end);
  };
  const auto zeros = std::ranges::equal_range(sorted, T{0});
  if (!zeros.empty()) restore(zeros.end(), [](T x) { return x == 0; });
  if (std::isinf(sorted.back())) restore(sorted.end(), [](T x) { return std::isnan(x); });
}

template <class T>
void sort_elements(CpuBackend& backend, const Sort& sort, const Array& input, const Array& output) {
  const std::int64_t length = input.shape.back();
  backend.map(Map(sort.function(), without_nan<T>(), input.shape), std::array{&input},
              std::array{&output});
  for_each_row(input, [&](std::int64_t at, int threads) {
    const std::span row(output.data<T>() + at, length);
    sort_row(row.data(), length, threads);
    if constexpr (std::is_floating_point_v<T>) {
      restore_equal_floats<T>({input.data<T>() + at, row.size()}, row, sort.descending);
    }
    if (sort.descending) std::ranges::reverse(row);
  });
}

}  // namespace

void CpuBackend::sort(const Sort& sort, const Array& input, const Array& output) {
  visit_compute_type(input.dtype, [&]<class T>(std::type_identity<T>) {
    if (sort.result == Sort::Result::elements) return sort_elements<T>(*this, sort, input, output);
    if (sizeof(T) == 4 && input.shape.back() >> 32 == 0) {
      return sort_positions<T>(input, sort.descending, output.data<std::uint64_t>(), output);
    }
    const Array wide = Array::allocate(*this, input.shape, complex128, sort.function());
    sort_positions<T>(input, sort.descending, wide.data<hwy::uint128_t>(), output);
  });
}

}  // namespace plait::detail::cpu
