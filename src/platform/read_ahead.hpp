#pragma once

// Keeps memory busy between jobs. A model reads the same weights in the same order for each token,
// so a worker that waits for its next task prefetches what it read next the time before.

#include <cstddef>
#include <cstdint>
#include <vector>

namespace plait::detail {

/// One worker's history of reads.
class ReadAhead {
 public:
  /// Tells this thread's history, if it has one, that the thread is about to read these bytes.
  static void note(const std::byte* begin, std::int64_t bytes);

  /// Becomes this thread's history.
  ReadAhead();
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead();

  /// Prefetches a few lines, which need no longer be mapped. Returns false if it is far enough
  /// ahead.
  bool advance();

 private:
  struct Range {
    const std::byte* begin;
    std::int64_t bytes;
    /// The bytes of all earlier ranges.
    std::int64_t before;
  };

  /// Ranges are numbered from the thread's start, and only the latest are kept.
  Range& at(std::int64_t number) { return ranges_[number % kept_ranges]; }
  void add(const std::byte* begin, std::int64_t bytes);

  static constexpr std::int64_t kept_ranges = 2048;

  std::vector<Range> ranges_;
  std::int64_t count_ = 0;
  std::int64_t total_bytes_ = 0;
  /// The earlier range that is expected to be read again next.
  std::int64_t expected_ = 0;
  /// How far prefetching has come.
  std::int64_t range_ = 0;
  std::int64_t offset_ = 0;
};

}  // namespace plait::detail
