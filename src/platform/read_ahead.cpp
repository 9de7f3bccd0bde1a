#include "platform/read_ahead.hpp"

#include <algorithm>

namespace plait::detail {
namespace {

thread_local ReadAhead* own_history = nullptr;

}  // namespace

ReadAhead::ReadAhead() { own_history = this; }
ReadAhead::~ReadAhead() { own_history = nullptr; }

void ReadAhead::note(const std::byte* begin, std::int64_t bytes) {
  if (own_history != nullptr) own_history->add(begin, bytes);
}

void ReadAhead::add(const std::byte* begin, std::int64_t bytes) {
  ranges_.resize(kept_ranges);
  const std::int64_t oldest = std::max<std::int64_t>(count_ + 1 - kept_ranges, 0);
  if (expected_ < oldest || expected_ == count_ || at(expected_).begin != begin) {
    expected_ = count_ - 1;
    while (expected_ >= oldest && at(expected_).begin != begin) --expected_;
    if (expected_ < oldest) expected_ = count_;
    range_ = 0;
  }
  at(count_++) = {begin, bytes, total_bytes_};
  total_bytes_ += bytes;
  if (range_ < ++expected_) {
    range_ = expected_;
    offset_ = 0;
  }
}

bool ReadAhead::advance() {
  // Few enough that the worker soon sees an offer.
  constexpr std::int64_t step_bytes = 512;
  // What stays in a core's own cache until it is read.
  constexpr std::int64_t most_ahead = 768 << 10;
  if (range_ == count_) return false;
  const Range& range = at(range_);
  if (range.before + offset_ - at(expected_).before >= most_ahead) return false;
  for (const std::int64_t end = std::min(offset_ + step_bytes, range.bytes); offset_ < end;
       offset_ += 64)
    __builtin_prefetch(range.begin + offset_, 0, 2);
  if (offset_ >= range.bytes) {
    ++range_;
    offset_ = 0;
  }
  return true;
}

}  // namespace plait::detail
