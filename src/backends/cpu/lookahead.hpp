#pragma once

#include <algorithm>

#include "backends/cpu/scratch.hpp"
#include "backends/cpu/simd.hpp"
#include "core/shape.hpp"

namespace plait::detail::cpu {

/// Memory that is needed later, which is asked for a few lines at a time during other work.
class Lookahead {
 public:
  /// Drops what is left, and sets how many lines each `advance` asks for.
  void restart(std::int64_t lines) {
    pieces_.resize(0);
    first_ = 0;
    asked_ = 0;
    share_ = lines;
    length_ = 0;
  }

  /// Cuts the range into equal pieces of at most a page.
  void add(const std::byte* begin, std::int64_t bytes) {
    const std::int64_t length = round_up(ceil_div(bytes, ceil_div(bytes, page)), cache_line);
    for (std::int64_t at = 0; at < bytes; at += length) pieces_.push_back(begin + at);
    length_ = std::max(length_, length);
  }

  void advance() {
    for (std::int64_t left = share_; left > 0 && first_ < std::ssize(pieces_);) {
      const std::int64_t count = std::min(pages_at_once, std::ssize(pieces_) - first_);
      const std::byte* const* pieces = &pieces_[first_];
      std::int64_t at = asked_;
      for (; left > 0 && at < length_; at += cache_line, left -= count) {
        for (std::int64_t i = 0; i < count; ++i) prefetch_to_l2(pieces[i] + at);
      }
      asked_ = at < length_ ? at : 0;
      if (asked_ == 0) first_ += count;
    }
  }

 private:
  /// The hardware follows each page by itself, so memory answers faster when several take turns.
  static constexpr std::int64_t pages_at_once = 8;
  static constexpr std::int64_t page = 4096;

  SmallVector<const std::byte*, 64> pieces_;
  /// The bytes of the longest piece.
  std::int64_t length_ = 0;
  /// The first of the pieces that are taking turns, and the bytes of each that were asked for.
  std::int64_t first_ = 0;
  std::int64_t asked_ = 0;
  std::int64_t share_ = 0;
};

}  // namespace plait::detail::cpu
