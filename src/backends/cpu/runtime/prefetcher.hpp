#pragma once

// The hardware follows each page by itself, so memory answers faster when several take turns.

#include "backends/cpu/runtime/scratch.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "core/shape.hpp"

namespace plait::detail::cpu {

/// The lines that are asked for together, each from another part of a range.
inline constexpr std::int64_t lines_in_turn = 4;

inline void prefetch_turn(const std::byte* first, std::int64_t part_bytes) {
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < lines_in_turn; ++i) prefetch_to_l2(first + i * part_bytes);
}

/// For a reader that has come to these bytes of a long stream, asks for as many of the next pages.
inline void prefetch_after(const std::byte* begin, std::int64_t bytes) {
  constexpr std::int64_t page = 4096;
  constexpr std::int64_t block = lines_in_turn * page;
  constexpr std::int64_t turn = lines_in_turn * cache_line;
  const auto address = reinterpret_cast<std::uintptr_t>(begin);
  for (auto at = static_cast<std::int64_t>(-address % turn); at < bytes; at += turn) {
    const auto in_block = static_cast<std::int64_t>((address + at) % block);
    prefetch_turn(begin + (at - in_block + block + in_block / lines_in_turn), page);
  }
}

/// Memory that is needed later, which is asked for a few lines at a time during other work.
class Lookahead {
 public:
  /// Drops what is left, and sets how many lines each `advance` asks for.
  void restart(std::int64_t lines) {
    ranges_.resize(0);
    begun_ = 0;
    current_ = {};
    share_ = lines;
    owed_ = 0;
  }

  void add(const std::byte* begin, std::int64_t bytes) {
    const std::int64_t part = round_up(ceil_div(bytes, lines_in_turn), cache_line);
    ranges_.push_back({begin, begin + part, part});
  }

  void advance() {
    for (owed_ += share_; owed_ > 0; owed_ -= lines_in_turn) {
      if (current_.next == current_.end) {
        if (begun_ == ranges_.size()) return;
        current_ = ranges_[begun_++];
      }
      prefetch_turn(current_.next, current_.part_bytes);
      current_.next += cache_line;
    }
  }

 private:
  /// What is left of the first of its equal parts.
  struct Range {
    const std::byte* next;
    const std::byte* end;
    std::int64_t part_bytes;
  };

  SmallVector<Range, 16> ranges_;
  std::size_t begun_ = 0;
  Range current_{};
  std::int64_t share_ = 0;
  std::int64_t owed_ = 0;
};

}  // namespace plait::detail::cpu
