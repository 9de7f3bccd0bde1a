// Turns arrays of short structures into structures of arrays, where every step that uses one gains.

#include <utility>

#include "compile/passes/passes.hpp"
#include "core/runtime.hpp"
#include "primitives/map.hpp"
#include "primitives/reduce.hpp"

namespace plait::detail::compiler {
namespace {

/// Longer rows fill enough of a vector as they are.
constexpr std::int64_t most_planes = 8;
constexpr std::int64_t least_rows_in_plane = 64;

/// How a buffer's elements move: the `j`th of row `i` goes to `j * rows + i`.
struct Planes {
  /// The same elements after the move, if strides can still describe them.
  std::optional<BufferView> moved(BufferView view) const {
    if (view.dtype != dtype) return std::nullopt;
    std::int64_t last_plane = view.offset % count;
    view.offset = view.offset % count * rows + view.offset / count;
    for (int axis = 0; axis < view.rank(); ++axis) {
      std::int64_t& stride = view.strides[axis];
      if (stride % count == 0) {
        stride /= count;
      } else {
        if (stride < 0) return std::nullopt;
        last_plane += stride * (view.shape[axis] - 1);
        stride *= rows;
      }
    }
    return last_plane < count ? std::optional(view) : std::nullopt;
  }

  DType dtype;
  std::int64_t count;
  std::int64_t rows;
};

/// For each temporary that a map fills with short rows, its planes.
std::vector<std::optional<Planes>> find_candidates(const Schedule& schedule) {
  std::vector<std::optional<Planes>> found(schedule.buffers.size());
  for (const Step& step : schedule.steps) {
    for (const BufferView& view : step.outputs) {
      const Buffer& buffer = schedule.buffers[view.buffer];
      if (buffer.role != Buffer::Role::temporary || !buffer.runtime->is_host() || view.rank() < 2)
        continue;
      const std::int64_t count = view.shape.back();
      if (count > 1 && count <= most_planes && view.count() >= count * least_rows_in_plane &&
          view.is_contiguous() &&
          std::cmp_equal(view.count() * view.dtype.itemsize(), buffer.bytes))
        found[view.buffer] = Planes{view.dtype, count, view.count() / count};
    }
  }
  return found;
}

/// Whether the step takes planes, and has no operand of their size that would keep its rows.
bool suits_planes(const Step& step, const std::vector<std::optional<Planes>>& planes) {
  if (step.as<Map>() == nullptr && step.as<Reduce>() == nullptr) return false;
  bool suits = step.as<Map>() != nullptr || !planes[step.outputs[0].buffer];
  std::int64_t least_in_planes = std::numeric_limits<std::int64_t>::max();
  std::int64_t most_in_rows = 0;
  for_each_view(step, [&](const BufferView& view, bool /*is_written*/) {
    if (const std::optional<Planes>& own = planes[view.buffer]) {
      suits = suits && own->moved(view);
      least_in_planes = std::min(least_in_planes, own->count * own->rows);
      return;
    }
    std::int64_t distinct = 1;
    for (int axis = 0; axis < view.rank(); ++axis)
      distinct *= view.strides[axis] != 0 ? view.shape[axis] : 1;
    most_in_rows = std::max(most_in_rows, distinct);
  });
  return suits && most_in_rows < least_in_planes;
}

}  // namespace

void store_in_planes(Schedule& schedule) {
  std::vector<std::optional<Planes>> planes = find_candidates(schedule);
  std::vector<std::vector<const Step*>> users(planes.size());
  std::vector<const Step*> pending;
  for (const Step& step : schedule.steps) {
    for_each_view(step, [&](const BufferView& view, bool /*is_written*/) {
      if (planes[view.buffer]) pending.push_back(users[view.buffer].emplace_back(&step));
    });
  }
  // A buffer that keeps its rows may make its users' other operands keep theirs.
  while (!pending.empty()) {
    const Step& step = *pending.back();
    pending.pop_back();
    if (suits_planes(step, planes)) continue;
    for_each_view(step, [&](const BufferView& view, bool /*is_written*/) {
      if (std::exchange(planes[view.buffer], std::nullopt))
        pending.insert(pending.end(), users[view.buffer].begin(), users[view.buffer].end());
    });
  }
  for (Step& step : schedule.steps) {
    for_each_view(step, [&](BufferView& view, bool /*is_written*/) {
      if (const std::optional<Planes>& own = planes[view.buffer])
        view = own->moved(view).value_or(view);
    });
  }
}

}  // namespace plait::detail::compiler
