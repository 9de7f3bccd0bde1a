#include "core/shape.hpp"

#include <ostream>

#include "platform/errors.hpp"

namespace plait {
namespace detail {

AxisSet::AxisSet(const Axes& axes, int rank, const char* function) {
  for (const std::int64_t axis : normalize_axes(axes, rank, function)) insert(axis);
}

int normalize_axis(std::int64_t axis, int rank, const char* function) {
  if (axis < -rank || axis >= rank) {
    fail<IndexError>(function, "axis ", axis, " is out of range for ", rank, " axes");
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims normalize_axes(const Axes& axes, int rank, const char* function) {
  if (!axes.list()) return iota(rank);
  Dims result;
  for (const std::int64_t given : *axes.list()) {
    const int axis = normalize_axis(given, rank, function);
    if (std::ranges::count(result, axis) > 0) {
      fail<ValueError>(function, "axis ", axis, " is named twice in ", *axes.list());
    }
    result.push_back(axis);
  }
  return result;
}

void check_shape(const Shape& shape, const char* function) {
  if (shape.size() > max_rank) {
    fail<ValueError>(function, shape.size(), " axes are more than the limit of ", max_rank);
  }
  std::int64_t bytes = 32;  // The largest element, with room for rounding the allocation up.
  for (const std::int64_t size : shape) {
    if (size < 0) fail<ValueError>(function, "the shape ", shape, " has a negative size");
    if (size > 0 && __builtin_mul_overflow(bytes, size, &bytes)) {
      fail<ValueError>(function, "the shape ", shape, " is too large");
    }
  }
}

Shape broadcast(const Shape& shape, const Shape& other, const char* function) {
  Shape result = shape.size() >= other.size() ? shape : other;
  const Shape& shorter = shape.size() >= other.size() ? other : shape;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    std::int64_t& size = result[result.size() - shorter.size() + i];
    if (size == 1) {
      size = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != size) {
      fail<ValueError>(function, "the shapes ", shape, " and ", other, " do not broadcast");
    }
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](std::int64_t size, std::int64_t full) { return size == 1 || size == full; });
}

Shape reduced_shape(const Shape& shape, AxisSet axes, bool keepdims) {
  Shape result;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!axes.contains(axis)) {
      result.push_back(shape[axis]);
    } else if (keepdims) {
      result.push_back(1);
    }
  }
  return result;
}

std::int64_t reduced_count(const Shape& shape, AxisSet axes) {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axes.contains(axis)) count *= shape[axis];
  }
  return count;
}

Dims sublist(const Dims& dims, std::int64_t begin, std::int64_t end) {
  const auto at = [&](std::int64_t position) {
    const std::int64_t count = std::ssize(dims);
    return dims.begin() + std::clamp(position < 0 ? position + count : position, {}, count);
  };
  return {at(begin), std::max(at(begin), at(end))};
}

Dims joined(Dims a, const Dims& b) {
  for (const std::int64_t entry : b) a.push_back(entry);
  return a;
}

Dims iota(std::int64_t count) {
  Dims result;
  for (std::int64_t i = 0; i < count; ++i) result.push_back(i);
  return result;
}

}  // namespace detail

std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '[';
  for (std::size_t i = 0; i < dims.size(); ++i) out << (i > 0 ? ", " : "") << dims[i];
  return out << ']';
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  return detail::broadcast(a, b, "broadcast_shapes");
}

}  // namespace plait
