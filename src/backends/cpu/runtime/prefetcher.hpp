#pragma once

// Software prefetching into L2. The hardware prefetcher follows each page separately, so memory
// delivers more when the requests alternate between several pages.

#include "backends/cpu/runtime/scratch.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "core/shape.hpp"

namespace plait::detail::cpu {

/// A range is prefetched as this many interleaved streams.
inline constexpr std::int64_t prefetch_streams = 4;

inline void prefetch_interleaved(const std::byte* first, std::int64_t part_bytes) {
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < prefetch_streams; ++i) prefetch_to_l2(first + i * part_bytes);
}

/// Given the bytes of a long stream that are being read, prefetches as many from the pages ahead.
inline void prefetch_after(const std::byte* begin, std::int64_t bytes) {
  constexpr std::int64_t page = 4096;
  constexpr std::int64_t block = prefetch_streams * page;
  constexpr std::int64_t round_bytes = prefetch_streams * cache_line;
  const auto address = reinterpret_cast<std::uintptr_t>(begin);
  for (auto at = static_cast<std::int64_t>(-address % round_bytes); at < bytes; at += round_bytes) {
    const auto in_block = static_cast<std::int64_t>((address + at) % block);
    prefetch_interleaved(begin + (at - in_block + block + in_block / prefetch_streams), page);
  }
}

/// Prefetches ranges that are needed later, a few cache lines at a time during other work.
class Prefetcher {
 public:
  /// Forgets the remaining ranges, and sets how many cache lines each `advance` prefetches.
  void restart(std::int64_t lines) {
    ranges_.resize(0);
    begun_ = 0;
    current_ = {};
    lines_per_advance_ = lines;
    owed_ = 0;
  }

  void add(const std::byte* begin, std::int64_t bytes) {
    const std::int64_t part = round_up(ceil_div(bytes, prefetch_streams), cache_line);
    ranges_.push_back({begin, begin + part, part});
  }

  void advance() {
    for (owed_ += lines_per_advance_; owed_ > 0; owed_ -= prefetch_streams) {
      if (current_.next == current_.end) {
        if (begun_ == ranges_.size()) return;
        current_ = ranges_[begun_++];
      }
      prefetch_interleaved(current_.next, current_.part_bytes);
      current_.next += cache_line;
    }
  }

 private:
  /// A range is cut into equal parts, one for each stream. `next` and `end` lie in the first part.
  struct Range {
    const std::byte* next;
    const std::byte* end;
    std::int64_t part_bytes;
  };

  SmallVector<Range, 16> ranges_;
  std::size_t begun_ = 0;
  Range current_{};
  std::int64_t lines_per_advance_ = 0;
  std::int64_t owed_ = 0;
};

}  // namespace plait::detail::cpu
