#pragma once

#include <span>

#include "compile/schedule.hpp"
#include "dispatch/trace.hpp"

namespace plait::detail::compiler {

/// Turns the entries of a trace into a schedule. It holds no placeholder, so the placeholders that
/// outlive the trace are exactly those that the traced function kept.
class ScheduleBuilder {
 public:
  /// Throws `ValueError` if the steps use a placeholder of another trace.
  ScheduleBuilder(const Trace& trace, std::span<const Trace::Entry> steps,
                  std::span<const Trace::HostRead> host_reads, std::span<const Array> inputs,
                  std::span<const Array> results, const char* function);

  /// The placeholders that were kept become captured buffers, which each replay writes to.
  Schedule finish() &&;
  /// For a caller that holds on to the placeholders itself, none of which then counts as kept.
  Schedule finish_closed() &&;

 private:
  BufferView view_of(const Array& array, const Trace& trace);
  int add_buffer(const Storage& storage, Buffer buffer);
  /// Adds a step in its simplest form: batches are taken apart, and movements become copies.
  void add(Step step);
  /// Copies first the inputs that an in-place step would overwrite too early.
  void add_write(Step step);

  const char* function_;
  Schedule schedule_;
  std::unordered_map<const Storage*, int> numbers_;
  Trace::Storages made_;
};

}  // namespace plait::detail::compiler
