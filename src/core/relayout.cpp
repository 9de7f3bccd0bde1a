#include "core/relayout.hpp"

#include <vector>

namespace plait::detail {
namespace {

/// An axis of both layouts, and the coordinates that the view takes on it.
struct Digit {
  std::int64_t size;
  std::int64_t from_stride;
  std::int64_t to_stride;
  std::int64_t least = 0;
  std::int64_t most = 0;
};

/// Treats positions as mixed-radix numbers with a digit for each axis, starting at the axis with
/// the longest steps in `from`.
struct Numbering {
  Numbering(const Layout& from, const Layout& to) : from_start(from.offset), to_start(to.offset) {
    for (const std::int64_t axis : from.axes_by_stride()) {
      Digit digit{from.shape[axis], from.strides[axis], to.strides[axis]};
      if (digit.size == 1) continue;
      if (digit.from_stride < 0) {
        from_start += (digit.size - 1) * digit.from_stride;
        to_start += (digit.size - 1) * digit.to_stride;
        digit = {digit.size, -digit.from_stride, -digit.to_stride};
      }
      if (!digits.empty() && digits.back().from_stride == digit.size * digit.from_stride &&
          digits.back().to_stride == digit.size * digit.to_stride) {
        digit.size *= digits.back().size;
        digits.pop_back();
      }
      digits.push_back(digit);
    }
  }

  /// Converts a distance in `from` to one in `to`, and calls `count(digit, steps)` for each of its
  /// digits.
  template <class Count>
  std::optional<std::int64_t> convert(std::int64_t distance, const Count& count) {
    std::int64_t converted = 0;
    for (Digit& digit : digits) {
      const std::int64_t steps = distance / digit.from_stride;
      distance -= steps * digit.from_stride;
      converted += steps * digit.to_stride;
      count(digit, steps);
    }
    return distance == 0 ? std::optional(converted) : std::nullopt;
  }

  std::int64_t from_start;
  std::int64_t to_start;
  std::vector<Digit> digits;
};

}  // namespace

std::optional<Layout> relocated(const Layout& view, const Layout& from, const Layout& to) {
  if (from.may_overlap_itself()) return std::nullopt;
  Numbering numbering(from, to);
  const auto start =
      numbering.convert(view.offset - numbering.from_start,
                        [](Digit& digit, std::int64_t steps) { digit.least = digit.most = steps; });
  if (!start) return std::nullopt;
  Layout result{view.shape, Strides(view.shape.size(), 0), numbering.to_start + *start};
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1) continue;
    const auto stride =
        numbering.convert(view.strides[axis], [&](Digit& digit, std::int64_t steps) {
          (steps < 0 ? digit.least : digit.most) += steps * (view.shape[axis] - 1);
        });
    if (!stride) return std::nullopt;
    result.strides[axis] = *stride;
  }
  // A digit that carried over into the next would make the steps uneven.
  for (const Digit& digit : numbering.digits) {
    if (digit.least < 0 || digit.most >= digit.size) return std::nullopt;
  }
  return result;
}

}  // namespace plait::detail
