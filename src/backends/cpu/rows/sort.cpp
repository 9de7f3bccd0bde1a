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

/// Packs a key and a position into 64 bits. Subtracting the least key leaves room for the position.
struct ShortEntries {
  std::uint64_t least;
  int position_bits;

  std::uint64_t pack(std::uint64_t key, std::uint64_t position) const {
    return (key - least) << position_bits | position;
  }
  std::uint64_t position_of(std::uint64_t entry) const {
    return entry & ((std::uint64_t{1} << position_bits) - 1);
  }
};

struct LongEntries {
  static hwy::uint128_t pack(std::uint64_t key, std::uint64_t position) { return {position, key}; }
  static std::uint64_t position_of(const hwy::uint128_t& entry) { return entry.lo; }
};

/// Each key carries its position in its low bits, which makes the order total. `entries` has room
/// for every key, and may be the output itself.
template <class T, class Key, class Form, class Entry>
void sort_entries(const Array& input, const Key& key, Form form, Entry* entries,
                  const Array& output) {
  const std::int64_t length = input.shape.back();
  for_each_row(input, [&](std::int64_t at, int threads) {
    const T* elements = input.data<T>() + at;
    Entry* row = entries + at;
    for (std::int64_t i = 0; i < length; ++i) row[i] = form.pack(key(elements[i]), i);
    sort_row(row, length, threads);
    std::transform(row, row + length, output.data<std::uint64_t>() + at,
                   [form](const Entry& entry) { return form.position_of(entry); });
  });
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
template <class T>
void sort_by_counting(const Sort& sort, const Array& input, Extremes<T> extremes,
                      const Array& output) {
  const std::int64_t length = input.shape.back();
  const auto rank_of = [=, descending = sort.descending](T x) -> std::size_t {
    return descending ? extremes.greatest - x : x - extremes.least;
  };
  parallel_ranges(input.count() / length, ceil_div(least_task_work, length),
                  [&](std::int64_t begin, std::int64_t end) {
                    std::vector<std::int64_t> places(extremes.span() + 1);
                    for (std::int64_t at = begin * length; at < end * length; at += length) {
                      const std::span row(input.data<T>() + at, length);
                      std::ranges::fill(places, 0);
                      for (const T x : row) ++places[rank_of(x)];
                      if (sort.result == Sort::Result::elements) {
                        T* next = output.data<T>() + at;
                        for (std::size_t i = 0; i < places.size(); ++i)
                          next = std::fill_n(
                              next, places[i],
                              sort.descending ? extremes.greatest - i : extremes.least + i);
                        continue;
                      }
                      std::exclusive_scan(places.begin(), places.end(), places.begin(), at);
                      auto* positions = output.data<std::int64_t>();
                      for (std::int64_t i = 0; i < length; ++i)
                        positions[places[rank_of(row[i])]++] = i;
                    }
                  });
}

/// The keys, which a descending order flips, lie from `least` to `least + span`.
template <class T>
void sort_positions(CpuBackend& backend, const Sort& sort, const Array& input, std::uint64_t least,
                    std::uint64_t span, const Array& output) {
  const auto key = [flipped = -static_cast<hwy::MakeUnsigned<T>>(sort.descending)](T x) {
    return key_of(x) ^ flipped;
  };
  const auto bits_of = [](std::uint64_t x) { return static_cast<int>(std::bit_width(x)); };
  const ShortEntries form{least, bits_of(input.shape.back())};
  if (bits_of(span) + form.position_bits <= 64)
    return sort_entries<T>(input, key, form, output.data<std::uint64_t>(), output);
  const Array wide = Array::allocate(backend, input.shape, complex128, sort.function());
  sort_entries<T>(input, key, LongEntries(), wide.data<hwy::uint128_t>(), output);
}

/// The first k positions of a row's order lie in the k blocks whose own first elements come first.
/// Of those blocks' elements, only the few that are not after the last such element are sorted.
template <class T, class Form>
class LeadingPositions {
 public:
  LeadingPositions(const Sort& sort, std::int64_t length, std::int64_t k, Form form)
      : form_(form),
        flipped_(-static_cast<Key>(sort.descending)),
        fold_(fold_kernel(sort.descending ? Op::maximum : Op::minimum, dtype_of<T>)),
        length_(length),
        k_(k),
        width_(std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(4 * std::sqrt(length / k)),
                                      std::bit_floor<std::uint64_t>(length / k))) {}

  void find(const T* row, std::int64_t* positions) {
    blocks_.clear();
    for (std::int64_t start = 0; start < length_; start += width_)
      blocks_.push_back(form_.pack(first_key(block_at(row, start)), start));
    move_first_to_front(blocks_);
    const Key bound = first_key(block_at(row, form_.position_of(blocks_[k_ - 1])));
    candidates_.clear();
    for (const Entry& block : std::span(blocks_).first(k_)) {
      for (const T& x : block_at(row, form_.position_of(block))) {
        if (key(x) <= bound) candidates_.push_back(form_.pack(key(x), &x - row));
      }
    }
    move_first_to_front(candidates_);
    for (std::int64_t i = 0; i < k_; ++i) positions[i] = form_.position_of(candidates_[i]);
  }

 private:
  using Key = hwy::MakeUnsigned<T>;
  using Entry = decltype(std::declval<Form>().pack(0, 0));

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

  Form form_;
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
    Form form{};
    if constexpr (sizeof(T) == 4) form.position_bits = 32;
    LeadingPositions<T, Form> leading(sort, length, k, form);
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
    sort_positions<T>(*this, sort, input, least, span, output);
  });
}

}  // namespace plait::detail::cpu
