#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <optional>

#include "plait/small_vector.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// The most axes that a tensor can have.
inline constexpr int max_rank = 16;

/// One integer for each axis.
using Dims = SmallVector<std::int64_t, 6>;
/// The size of each axis.
using Shape = Dims;
/// The distance between neighbours along each axis, in elements.
using Strides = Dims;

/// Writes `[2, 3]`.
std::ostream& operator<<(std::ostream& out, const Dims& dims);

/// The shape that two shapes broadcast to. Throws `ValueError` if there is none.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// An `axis` argument: one axis, a list of them, or by default all. Negative ones count from the
/// end.
class Axes {
 public:
  Axes() = default;
  template <std::integral Integer>
  Axes(Integer axis) : list_(Dims{static_cast<std::int64_t>(axis)}) {}
  Axes(std::initializer_list<std::int64_t> axes) : list_(Dims(axes)) {}
  Axes(const Dims& axes) : list_(axes) {}

  /// The axes as given, or nothing if all are meant.
  const std::optional<Dims>& list() const { return list_; }

 private:
  std::optional<Dims> list_;
};

}  // namespace plait
#pragma GCC visibility pop
