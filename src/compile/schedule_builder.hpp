#pragma once

#include <span>

#include "compile/schedule.hpp"
#include "dispatch/trace.hpp"

namespace plait::detail::compiler {

/// Steps of a trace on their way to a schedule. It holds no placeholder, so that when the trace has
/// gone, those that remain are the ones that the traced function kept.
class Draft {
 public:
  /// Throws `ValueError` if the steps use a placeholder of another trace.
  Draft(const Trace& trace, std::span<const Trace::Step> steps,
        std::span<const Trace::LiveValue> live_values, std::span<const Array> inputs,
        std::span<const Array> results, const char* function);

  /// The placeholders that were kept become captured buffers, which each replay writes to.
  Schedule finish() &&;

 private:
  Place place_of(const Array& array, const Trace& trace);
  int add_buffer(const Storage& storage, Buffer buffer);
  /// Adds it as the simplest steps: batches are taken apart, and movements become copies.
  void add(Step step);
  /// Copies first the inputs that an in-place step would overwrite too early.
  void add_write(Step step);

  const char* function_;
  Schedule schedule_;
  std::unordered_map<const Storage*, int> numbers_;
  Trace::Storages made_;
};

}  // namespace plait::detail::compiler
