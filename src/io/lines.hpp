#pragma once

// Reading numbers from lines of text, which may end in LF, CRLF or CR.

#include <charconv>
#include <string>

#include "io/gzip.hpp"
#include "platform/errors.hpp"

namespace plait::detail {

/// Only ASCII letters change, whatever the locale.
std::string lowercase(std::string_view characters);

/// A file in blocks of whole lines.
class LineBlocks {
 public:
  explicit LineBlocks(const std::filesystem::path& path) : input_(path) {}

  /// The next block, which lies in `buffer` and ends with a line's end. It is empty at the end.
  std::string_view next(std::string& buffer);
  /// Makes the unused rest of the last block part of the next.
  void put_back(std::string_view rest) { pending_.insert(0, rest); }
  bool is_exhausted() const { return is_exhausted_; }

 private:
  InflatedInput input_;
  std::string pending_;
  bool is_exhausted_ = false;
};

/// What is wrong with a line. Whoever knows its number catches this.
struct BadLine : std::runtime_error {
  template <class... Parts>
  explicit BadLine(const Parts&... parts) : std::runtime_error(text(parts...)) {}
};

/// A place in a block of lines. A comment runs from `%` to the end of its line.
class Cursor {
 public:
  explicit Cursor(std::string_view block) : at_(block.data()), end_(at_ + block.size()) {}

  bool is_done() const { return at_ == end_; }
  std::string_view rest() const { return {at_, end_}; }
  /// The rest of this line, comment included.
  std::string_view line() const { return rest().substr(0, rest().find_first_of("\r\n")); }

  /// Skips blanks, and says whether anything but a comment is left of the line.
  bool has_word() {
    while (is_blank(*at_)) ++at_;
    return !ends_word(*at_);
  }

  void next_line() {
    while (*at_ != '\n' && *at_ != '\r') ++at_;
    at_ += rest().starts_with("\r\n") ? 2 : 1;
  }

  /// The next word as a `double`, `int64_t` or `uint64_t`. Throws `BadLine`, calling it `what`.
  /// Flattened so that `from_chars` is compiled for base 10 alone.
  template <class T>
  [[gnu::flatten]] T number(const char* what) {
    if (!has_word()) refuse_missing(what);
    T value{};
    const auto [after, error] = std::from_chars(at_, end_, value);
    if (error != std::errc() || !ends_word(*after)) [[unlikely]]
      return unusual_number<T>(what);
    at_ = after;
    return value;
  }

  /// Throws `BadLine` if the line has another word after `what`.
  void require_end(const char* what) {
    if (has_word()) throw BadLine(quoted_word(word()), " follows ", what);
  }

  /// A word of a file for a message: short, and without control characters.
  static std::string quoted_word(std::string_view word);

 private:
  static bool is_blank(char c) { return c == ' ' || c == '\t'; }
  static bool ends_word(char c) { return is_blank(c) || c == '\n' || c == '\r' || c == '%'; }

  std::string_view word();
  [[noreturn, gnu::noinline]] static void refuse_missing(const char* what) {
    throw BadLine(what, " is missing");
  }
  /// One with a plus sign or Fortran's D, beyond the range of `double`, or whole but with a point.
  template <class T>
  [[gnu::noinline]] T unusual_number(const char* what);

  const char* at_;
  const char* end_;
};

}  // namespace plait::detail
