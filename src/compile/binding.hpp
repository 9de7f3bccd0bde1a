#pragma once

#include "compile/schedule.hpp"

namespace plait::detail::compiler {

/// Where a buffer is in one run.
struct Binding {
  /// For the buffer of an input that was traced as `traced`.
  static Binding of(const Array& input, const BufferView& traced) {
    return {input.storage, (input.offset - traced.offset) * traced.dtype.itemsize()};
  }

  std::shared_ptr<Storage> storage;
  /// In bytes.
  std::int64_t shift = 0;
};
/// One for each buffer.
using Bindings = std::vector<Binding>;

/// The view's elements, given its buffer's binding.
Array array_at(const BufferView& view, const Binding& binding);
/// The bytes of a bound buffer from the first of an extent to its last.
Array bytes_at(const Layout::Extent& bytes, const Binding& binding);

/// Takes the schedule's host inputs, and queues their copy to its buffers.
void upload_host_reads(const Schedule& schedule, const Bindings& bindings);

}  // namespace plait::detail::compiler
