#include "random/sobol_directions.hpp"

#include <span>
#include <string_view>

namespace plait::detail {
namespace {

constexpr std::size_t line_length = 96;
constexpr char table[][line_length + 1] = {
#include "random/sobol_directions.inc"
};

/// Reads the table's base64 as a stream of bits, highest first.
class TableReader {
 public:
  std::uint32_t read(int count) {
    constexpr std::string_view digits =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (; buffered_ < count; buffered_ += 6, ++position_) {
      buffer_ = buffer_ << 6 | digits.find(table[position_ / line_length][position_ % line_length]);
    }
    buffered_ -= count;
    return static_cast<std::uint32_t>(buffer_ >> buffered_) & ((1U << count) - 1);
  }

 private:
  std::size_t position_ = 0;
  std::uint64_t buffer_ = 0;
  int buffered_ = 0;
};

/// Reads one dimension's first numbers, and continues them by its polynomial's recurrence.
void read_dimension(TableReader& reader, std::span<std::uint32_t> v) {
  const auto degree = static_cast<int>(reader.read(5));
  const std::uint32_t coefficients = reader.read(degree - 1) << 1 | 1;
  for (int i = 0; i < degree; ++i) v[i] = (reader.read(i) << 1 | 1) << (sobol_bits - 1 - i);
  for (int i = degree; i < sobol_bits; ++i) {
    v[i] = v[i - degree] >> degree;
    for (int back = 1; back <= degree; ++back) {
      v[i] ^= v[i - back] * (coefficients >> (degree - back) & 1);
    }
  }
}

}  // namespace

std::vector<std::uint32_t> sobol_directions(std::int64_t dimensions) {
  std::vector<std::uint32_t> directions(dimensions * sobol_bits);
  if (dimensions == 0) return directions;
  for (int i = 0; i < sobol_bits; ++i) directions[i] = 1U << (sobol_bits - 1 - i);
  TableReader reader;
  for (std::int64_t dimension = 1; dimension < dimensions; ++dimension) {
    read_dimension(reader, std::span(directions).subspan(dimension * sobol_bits, sobol_bits));
  }
  return directions;
}

}  // namespace plait::detail
