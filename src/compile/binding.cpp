#include "compile/binding.hpp"

#include <cstdlib>
#include <map>

namespace plait::detail::compiler {

Array bytes_at(const Layout::Extent& bytes, const Binding& binding) {
  const Layout layout{{bytes.last - bytes.first + 1}, {1}, bytes.first + binding.shift};
  return {layout, uint8, binding.storage};
}

Array array_at(const BufferView& view, const Binding& binding) {
  Array array{view, view.dtype, binding.storage};
  array.offset += binding.shift / view.dtype.itemsize();
  // Axes of size 1 need plausible strides, since kernels that check alignment read those too.
  for (int axis = array.rank() - 1; axis >= 0; --axis) {
    if (array.shape[axis] != 1) continue;
    const bool is_last = axis + 1 == array.rank();
    array.strides[axis] = is_last ? 1 : array.shape[axis + 1] * std::abs(array.strides[axis + 1]);
  }
  return array;
}

void upload_host_reads(const Schedule& schedule, const Bindings& bindings) {
  std::map<int, std::vector<HostWords>> by_buffer;
  for (const auto& [source, view] : schedule.host_reads)
    by_buffer[view.buffer].push_back(read_host_input(source, Device()).words);
  for (const auto& [buffer, words] : by_buffer) {
    const Storage& storage = *bindings[buffer].storage;
    storage.runtime().upload_without_waiting(words.data(), storage.memory(), 0,
                                             words.size() * sizeof(HostWords));
  }
}

}  // namespace plait::detail::compiler
