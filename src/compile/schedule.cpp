#include "compile/schedule.hpp"

#include <algorithm>
#include <utility>

#include "primitives/map.hpp"

namespace plait::detail::compiler {

BufferView::BufferView(const Layout& layout, DType type, int number)
    : Layout(layout), dtype(type), buffer(number) {
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
}

Layout::Extent BufferView::bytes() const {
  const auto [first, last] = extent();
  return {first * dtype.itemsize(), (last + 1) * dtype.itemsize() - 1};
}

bool may_overlap(const BufferView& a, const BufferView& b) {
  if (a.buffer != b.buffer || a.count() == 0 || b.count() == 0) return false;
  return a.bytes().first <= b.bytes().last && b.bytes().first <= a.bytes().last;
}

void Step::add_function(const char* function) {
  if (std::ranges::count(functions, std::string_view(function)) == 0) functions.push_back(function);
}

std::string name_of(const Step& step) {
  std::string name;
  for (const char* function : step.functions)
    name += (name.empty() ? "" : " + ") + std::string(function);
  return name;
}

Step copy_step(const BufferView& from, const BufferView& to, const char* function) {
  return {std::make_shared<Map>(function, cast_program(from.dtype, to.dtype), to.shape),
          {from},
          {to},
          {function}};
}

BufferView Schedule::add_buffer(Buffer::Role role, Runtime& runtime, const Shape& shape,
                                DType dtype) {
  buffers.push_back(
      {role, &runtime, static_cast<std::size_t>(element_count(shape)) * dtype.itemsize()});
  return {Layout::row_major(shape), dtype, static_cast<int>(buffers.size()) - 1};
}

BufferView Schedule::all_of(int buffer) const {
  return {Layout::row_major({static_cast<std::int64_t>(buffers[buffer].bytes)}), uint8, buffer};
}

void Schedule::return_copy_of(int buffer) {
  const BufferView whole = all_of(buffer);
  const BufferView copy =
      add_buffer(Buffer::Role::result, *buffers[buffer].runtime, whole.shape, uint8);
  if (whole.count() > 0) steps.push_back(copy_step(whole, copy, "result"));
  for (BufferView& result : results) {
    if (result.buffer == buffer) result.buffer = copy.buffer;
  }
}

void Schedule::keep_results(const std::vector<bool>& kept) {
  const BufferViews all = std::exchange(results, {});
  for (Buffer& buffer : buffers) {
    if (buffer.role == Buffer::Role::result) buffer.role = Buffer::Role::temporary;
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!kept[i]) continue;
    results.push_back(all[i]);
    if (Buffer& buffer = buffers[all[i].buffer]; buffer.is_own())
      buffer.role = Buffer::Role::result;
  }
}

std::vector<Uses> Schedule::uses() const {
  std::vector<Uses> all(buffers.size());
  for (int at = 0; at < std::ssize(steps); ++at) {
    for_each_view(steps[at], [&](const BufferView& view, bool is_written) {
      Uses& uses = all[view.buffer];
      if (uses.first < 0) uses.first = at;
      uses.last = at;
      if (is_written) uses.last_write = at;
      ++(is_written ? uses.writes : uses.reads);
    });
  }
  return all;
}

}  // namespace plait::detail::compiler
