#include "io/lines.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <sstream>

namespace plait::detail {
namespace {

/// Small enough that a block and its numbers stay in a core's cache.
constexpr std::size_t block_bytes = 1 << 18;

template <class T>
std::optional<T> whole_word_as(std::string_view word) {
  T value{};
  const char* end = std::to_address(word.end());
  const auto [after, error] = std::from_chars(std::to_address(word.begin()), end, value);
  return error == std::errc() && after == end ? std::optional(value) : std::nullopt;
}

/// Not every `from_chars` takes a `long double`, so it judges the syntax and a stream does the
/// rest.
std::optional<long double> widest_number(const std::string& word) {
  double narrow = 0;
  const char* end = word.data() + word.size();
  if (std::from_chars(word.data(), end, narrow).ptr != end) return std::nullopt;
  if (!std::isfinite(narrow)) return narrow;
  std::istringstream in(word);
  in.imbue(std::locale::classic());
  long double wide = 0;
  return in >> wide ? std::optional(wide) : std::nullopt;
}

/// The first bytes of a buffer, with plain spaces for the no-break ones that web pages paste.
std::string_view block_in(std::string& buffer, std::size_t size) {
  constexpr std::string_view no_break = "\xC2\xA0";
  const std::string_view block(buffer.data(), size);
  for (auto at = block.find(no_break); at != std::string_view::npos; at = block.find(no_break, at))
    buffer[at] = buffer[at + 1] = ' ';
  return block;
}

}  // namespace

std::string lowercase(std::string_view characters) {
  std::string result(characters);
  std::ranges::transform(result, result.begin(),
                         [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
  return result;
}

std::string_view LineBlocks::next(std::string& buffer) {
  std::size_t size = pending_.size();
  if (buffer.size() <= size) buffer.resize(size + 1);
  std::ranges::copy(pending_, buffer.begin());
  pending_.clear();
  while (!is_exhausted_) {
    if (buffer.size() <= size + block_bytes) buffer.resize(size + block_bytes + 1024);
    const std::size_t count = input_.read_next(std::span(buffer).subspan(size, block_bytes));
    is_exhausted_ = count < block_bytes;
    const std::string_view fresh = std::string_view(buffer).substr(size, count);
    size += count;
    if (is_exhausted_) break;
    // A CR in the last byte may be half of a CRLF.
    const std::size_t last = fresh.find_last_of("\r\n", count - (fresh.back() == '\r' ? 2 : 1));
    if (last == std::string_view::npos) continue;
    pending_ = fresh.substr(last + 1);
    return block_in(buffer, size - pending_.size());
  }
  if (size > 0 && buffer[size - 1] != '\n') buffer[size++] = '\n';
  return block_in(buffer, size);
}

std::string Cursor::quoted_word(std::string_view word) {
  constexpr std::size_t longest = 40;
  std::string shown(word.substr(0, longest));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 127; }, '?');
  return text('"', shown, word.size() > longest ? "...\"" : "\"");
}

std::string_view Cursor::word() {
  const char* first = at_;
  while (!ends_word(*at_)) ++at_;
  return {first, at_};
}

template <class T>
T Cursor::unusual_number(const char* what) {
  const std::string_view given = word();
  std::string plain(given.substr(given.starts_with('+') && !given.starts_with("+-") ? 1 : 0));
  std::ranges::replace_if(plain, [](char c) { return c == 'd' || c == 'D'; }, 'e');
  if (const std::optional<T> value = whole_word_as<T>(plain)) return *value;
  const std::optional<long double> wide = widest_number(plain);
  if (!wide) {
    const bool has_comma = given.find(',') != std::string_view::npos;
    throw BadLine(what, ' ', quoted_word(given), " is not a number",
                  has_comma ? "; numbers need a decimal point, and blanks between them" : "");
  }
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    if (*wide != std::floor(*wide)) throw BadLine(what, ' ', quoted_word(given), " is not whole");
    // Where `long double` is `double`, a larger number may have been rounded.
    const long double bound =
        std::ldexp(1.0L, std::min(Limits::digits, std::numeric_limits<long double>::digits));
    if (*wide < std::max<long double>(Limits::min(), -bound) || *wide >= bound)
      throw BadLine(what, ' ', quoted_word(given), " is out of range");
  }
  return static_cast<T>(*wide);
}

template double Cursor::unusual_number(const char*);
template std::int64_t Cursor::unusual_number(const char*);
template std::uint64_t Cursor::unusual_number(const char*);

}  // namespace plait::detail
