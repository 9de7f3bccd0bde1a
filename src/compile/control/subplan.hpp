#pragma once

// Work on the schedule that a loop or a branch owns. Such a *subplan* captures nothing, and each of
// its inputs has a buffer of its own. An input that is not contiguous is only read whole.

#include <map>

#include "compile/schedule.hpp"
#include "dispatch/tape.hpp"

namespace plait::detail::compiler {

/// Runs or traces the steps one by one, as if their function were called. Nothing is recorded.
Tensors call(const Schedule& subplan, const Tensors& inputs, const char* function);

/// Takes the host inputs of so many runs, in order. For each device, gives `int64` [runs, words].
std::map<Runtime*, Tensor> take_host_words(std::span<const std::pair<HostSource, Runtime*>> reads,
                                           std::int64_t runs);

/// Lets the steps write to copies of the inputs from `first` on, and not to those themselves.
void copy_written_inputs(Schedule& subplan, std::size_t first, const char* function);
/// A step that copies `view` to a new result buffer, which is not yet among the results.
Step copy_to_result(Schedule& subplan, const BufferView& view, const char* function);
/// Runs the steps that involve another device now, if they read only `captured`, which are the last
/// inputs. What they bring to `device` joins those.
void hoist_transfers(Schedule& subplan, Tensors& captured, Device device, const char* function);
/// Eliminates dead code, and then the unused inputs from `first` on. Returns which inputs stay.
Flags prune(Schedule& subplan, std::size_t first);

/// The items whose flag is set.
template <class T>
std::vector<T> flagged(const std::vector<T>& items, const Flags& flags) {
  std::vector<T> kept;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (flags[i]) kept.push_back(items[i]);
  }
  return kept;
}

/// The items of all the lists, in order.
template <class T, class... Lists>
std::vector<T> chained(std::vector<T> first, const Lists&... others) {
  (first.insert(first.end(), others.begin(), others.end()), ...);
  return first;
}

/// `count` items from `first`.
template <class T>
std::vector<T> part_of(const std::vector<T>& items, std::size_t first, std::size_t count) {
  const auto begin = items.begin() + static_cast<std::ptrdiff_t>(first);
  return {begin, begin + static_cast<std::ptrdiff_t>(count)};
}

}  // namespace plait::detail::compiler
