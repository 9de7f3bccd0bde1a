// Sorts with VQSort, Highway's vectorized quicksort. VQSort is not stable, so an argsort packs each
// key with its position, and a sort of floats restores the order of zeros and NaNs afterwards.
// Integers of a small range are counted instead. Sorting is spared where few positions are wanted.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "ir/builder.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t least_task_work = 1 << 12;
/// A row this long is worth splitting between threads.
constexpr std::int64_t long_row = 1 << 16;
/// The counts of more values would miss the caches.
constexpr std::int64_t most_counted_values = 1 << 20;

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

/// Partitions a row at medians with quickselect, and then sorts the pieces in parallel.
template <class Entry>
void sort_row(Entry* entries, std::int64_t length, int threads) {
  const auto cut = [&](std::int64_t piece, std::int64_t pieces) { return length * piece / pieces; };
  std::int64_t pieces = 1;
  for (; pieces < threads && length / pieces >= long_row; pieces *= 2) {
    parallel_tasks(pieces, [&](std::int64_t i) {
      const std::int64_t begin = cut(i, pieces);
      hwy::VQSelect(entries + begin, cut(i + 1, pieces) - begin, cut(2 * i + 1, 2 * pieces) - begin,
                    hwy::SortAscending());
    });
  }
  parallel_tasks(pieces, [&](std::int64_t i) {
    hwy::VQSort(entries + cut(i, pieces), cut(i + 1, pieces) - cut(i, pieces),
                hwy::SortAscending());
  });
}

/// Maps x to an unsigned integer with the same sort order.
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

/// A key and a position as one integer, for keys of 32 bits.
struct ShortEntries {
  static std::uint64_t pack(std::uint64_t key, std::uint64_t position) {
    return key << 32 | position;
  }
  static std::uint64_t position_of(std::uint64_t entry) {
    return static_cast<std::uint32_t>(entry);
  }
};

struct LongEntries {
  static hwy::uint128_t pack(std::uint64_t key, std::uint64_t position) { return {position, key}; }
  static std::uint64_t position_of(const hwy::uint128_t& entry) { return entry.lo; }
};

/// Sorts positions by the low `key_bits` of `key_at(position)`, which agree in their other bits.
/// Each is joined to as many of its key's leading bits as fit above it, which makes the order
/// total. The rest of the key settles the ties that are left.
template <class KeyAt>
void sort_by_key(std::span<std::uint64_t> positions, int position_bits, const KeyAt& key_at,
                 int key_bits, int threads) {
  const int rest = std::max(key_bits + position_bits - 64, 0);
  for (std::uint64_t& entry : positions) entry |= key_at(entry) >> rest << position_bits;
  if (!std::ranges::is_sorted(positions))
    sort_row(positions.data(), std::ssize(positions), threads);
  const std::uint64_t mask = (std::uint64_t{1} << position_bits) - 1;
  if (rest == 0) {
    for (std::uint64_t& entry : positions) entry &= mask;
    return;
  }
  for (auto first = positions.begin(), next = first; first != positions.end(); first = next) {
    const std::uint64_t last_tied = *first | mask;
    while (next != positions.end() && *next <= last_tied) *next++ &= mask;
    if (next - first > 1) sort_by_key({first, next}, position_bits, key_at, rest, threads);
  }
}

/// The least and the greatest of some integers.
template <class T>
struct Extremes {
  explicit Extremes(const Array& input) {
    fold_kernel(Op::minimum, input.dtype)(&least, input.data(), nullptr, nullptr, input.count());
    fold_kernel(Op::maximum, input.dtype)(&greatest, input.data(), nullptr, nullptr, input.count());
  }

  std::uint64_t span() const { return key_of(greatest) - key_of(least); }

  T least{};
  T greatest{};
};

/// A counting sort, which takes two passes over each row and one over the range of its values.
/// Threads count pieces of a row apart.
template <class T>
void sort_by_counting(const Sort& sort, const Array& input, Extremes<T> extremes,
                      const Array& output) {
  const std::int64_t length = input.shape.back(), ranks = extremes.span() + 1;
  for_each_row(input, [&](std::int64_t at, int threads) {
    const std::int64_t pieces = std::clamp<std::int64_t>(length / (2 * ranks), 1, threads);
    // The pieces' counts share no cache line.
    const std::int64_t step = ranks + 8;
    SmallVector<std::int64_t, 64> places(pieces * step, 0);
    const auto for_each_element = [&](auto visit) {
      parallel_tasks(pieces, [&](std::int64_t piece) {
        const T* const row = input.data<T>() + at;
        const T origin = sort.descending ? extremes.greatest : extremes.least;
        const std::int64_t direction = sort.descending ? -1 : 1;
        const std::int64_t end = length * (piece + 1) / pieces;
        std::int64_t* const own = &places[piece * step];
        for (std::int64_t i = length * piece / pieces; i < end; ++i)
          visit(own[static_cast<std::make_signed_t<T>>(row[i] - origin) * direction], i);
      });
    };
    for_each_element([](std::int64_t& count, std::int64_t /*i*/) { ++count; });
    for (std::int64_t rank = 0, next = at; rank < ranks; ++rank) {
      const std::int64_t first = next;
      for (std::int64_t i = rank; i < pieces * step; i += step) {
        const std::int64_t count = std::exchange(places[i], next);
        next += count;
      }
      if (sort.result == Sort::Result::elements)
        std::fill(output.data<T>() + first, output.data<T>() + next,
                  sort.descending ? extremes.greatest - rank : extremes.least + rank);
    }
    if (sort.result == Sort::Result::elements) return;
    for_each_element([positions = output.data<std::int64_t>()](
                         std::int64_t& place, std::int64_t i) { positions[place++] = i; });
  });
}

/// The keys, which a descending order flips, lie from `least` to `least + span`.
template <class T>
void sort_positions(const Sort& sort, const Array& input, std::uint64_t least, std::uint64_t span,
                    const Array& output) {
  const auto length = static_cast<std::uint64_t>(input.shape.back());
  const auto flipped = -static_cast<hwy::MakeUnsigned<T>>(sort.descending);
  for_each_row(input, [&](std::int64_t at, int threads) {
    const auto key_at = [=, row = input.data<T>() + at](std::uint64_t i) {
      return (key_of(row[i]) ^ flipped) - least;
    };
    const std::span positions(output.data<std::uint64_t>() + at, length);
    std::iota(positions.begin(), positions.end(), 0);
    sort_by_key(positions, std::bit_width(length), key_at, std::bit_width(span), threads);
  });
}

/// The first k positions of a row's order lie in the k blocks whose own first elements come first.
/// Of those blocks' elements, only the few that are not after the last such element are sorted.
template <class T, class Form>
class LeadingPositions {
 public:
  LeadingPositions(const Sort& sort, std::int64_t length, std::int64_t k)
      : flipped_(-static_cast<Key>(sort.descending)),
        fold_(fold_kernel(sort.descending ? Op::maximum : Op::minimum, dtype_of<T>)),
        length_(length),
        k_(k),
        width_(std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(4 * std::sqrt(length / k)),
                                      std::bit_floor<std::uint64_t>(length / k))) {}

  void find(const T* row, std::int64_t* positions) {
    blocks_.clear();
    for (std::int64_t start = 0; start < length_; start += width_)
      blocks_.push_back(Form::pack(first_key(block_at(row, start)), start));
    move_first_to_front(blocks_);
    const Key bound = first_key(block_at(row, Form::position_of(blocks_[k_ - 1])));
    candidates_.clear();
    for (const Entry& block : std::span(blocks_).first(k_)) {
      for (const T& x : block_at(row, Form::position_of(block))) {
        if (key(x) <= bound) candidates_.push_back(Form::pack(key(x), &x - row));
      }
    }
    move_first_to_front(candidates_);
    for (std::int64_t i = 0; i < k_; ++i) positions[i] = Form::position_of(candidates_[i]);
  }

 private:
  using Key = hwy::MakeUnsigned<T>;
  using Entry = decltype(Form::pack(0, 0));

  Key key(T x) const { return key_of(x) ^ flipped_; }

  std::span<const T> block_at(const T* row, std::int64_t start) const {
    return {row + start, row + std::min(start + width_, length_)};
  }

  Key first_key(std::span<const T> block) const {
    T extreme;
    fold_(&extreme, block.data(), nullptr, nullptr, block.size());
    // A minimum is NaN if any element is, although NaN comes last.
    if (flipped_ != 0 || !std::isnan(extreme)) return key(extreme);
    return key(std::ranges::min(block, {}, [&](T x) { return key(x); }));
  }

  void move_first_to_front(std::vector<Entry>& entries) const {
    if (std::ssize(entries) > 4 * k_ + 128)
      return hwy::VQPartialSort(entries.data(), entries.size(), k_, hwy::SortAscending());
    hwy::VQSort(entries.data(), entries.size(), hwy::SortAscending());
  }

  Key flipped_;
  TileKernel fold_;
  std::int64_t length_;
  std::int64_t k_;
  std::int64_t width_;
  std::vector<Entry> blocks_;
  std::vector<Entry> candidates_;
};

template <class T>
void select_positions(const Sort& sort, const Array& input, const Array& output) {
  const std::int64_t length = input.shape.back(), k = output.shape.back();
  const auto select_rows = [&](std::int64_t begin, std::int64_t end) {
    using Form = std::conditional_t<sizeof(T) == 4, ShortEntries, LongEntries>;
    LeadingPositions<T, Form> leading(sort, length, k);
    for (std::int64_t row = begin; row < end; ++row)
      leading.find(input.data<T>() + row * length, output.data<std::int64_t>() + row * k);
  };
  parallel_ranges(input.count() / length, ceil_div(8 * least_task_work, length), select_rows);
}

/// The program that copies an array and replaces NaN by infinity.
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
    if (sort.leading) return select_positions<T>(sort, input, output);
    using Key = hwy::MakeUnsigned<T>;
    Key least = 0;
    std::uint64_t span = std::numeric_limits<Key>::max();
    // Integers are mostly indices or labels, which use few of their bits.
    if constexpr (std::is_integral_v<T>) {
      const Extremes<T> extremes(input);
      span = extremes.span();
      if (std::cmp_less(span, std::min(input.shape.back(), most_counted_values)))
        return sort_by_counting(sort, input, extremes, output);
      least = sort.descending ? ~key_of(extremes.greatest) : key_of(extremes.least);
    }
    if (sort.result == Sort::Result::elements) return sort_elements<T>(*this, sort, input, output);
    sort_positions<T>(sort, input, least, span, output);
  });
}

}  // namespace plait::detail::cpu
