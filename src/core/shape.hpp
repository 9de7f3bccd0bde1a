#pragma once

#include <cstdint>

#include "plait/shape.hpp"
#include "platform/integers.hpp"

namespace plait::detail {

/// A set of axes.
class AxisSet {
 public:
  AxisSet() = default;
  /// The axes that `axes` names in a tensor of this rank. Throws for a wrong or repeated one.
  AxisSet(const Axes& axes, int rank, const char* function);

  bool contains(std::size_t axis) const { return (bits_ >> axis & 1) != 0; }
  void insert(std::size_t axis) { bits_ |= std::uint32_t{1} << axis; }
  bool empty() const { return bits_ == 0; }
  friend bool operator==(AxisSet, AxisSet) = default;

 private:
  std::uint32_t bits_ = 0;
};

/// `axis` counted from the front. Throws `IndexError` if there is no such axis.
int normalize_axis(std::int64_t axis, int rank, const char* function);
/// Each of `axes` counted from the front, in their order. Throws for a wrong or repeated one.
Dims normalize_axes(const Axes& axes, int rank, const char* function);

inline std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

/// Throws `ValueError` for a negative size, too many axes, or a count whose bytes overflow.
void check_shape(const Shape& shape, const char* function);

/// The shape that both broadcast to. Throws `ValueError` if there is none.
Shape broadcast(const Shape& shape, const Shape& other, const char* function);

/// Grows `shape` to its broadcast with `other`.
inline void broadcast_with(Shape& shape, const Shape& other, const char* function) {
  if (shape.empty()) {
    shape = other;
  } else if (shape != other) {
    shape = broadcast(shape, other, function);
  }
}

/// Whether `from` broadcasts to exactly `to`.
bool broadcasts_to(const Shape& from, const Shape& to);

/// `shape` with `axes` removed, or set to 1 if `keepdims`.
Shape reduced_shape(const Shape& shape, AxisSet axes, bool keepdims);
/// The number of elements along `axes`.
std::int64_t reduced_count(const Shape& shape, AxisSet axes);

/// The entries from `begin` up to `end`; a negative position counts from the end.
Dims sublist(const Dims& dims, std::int64_t begin, std::int64_t end = max_rank);
/// The entries of `a`, then those of `b`.
Dims joined(Dims a, const Dims& b);
/// 0, 1, ..., count - 1.
Dims iota(std::int64_t count);

}  // namespace plait::detail
