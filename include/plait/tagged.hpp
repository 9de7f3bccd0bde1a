#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "plait/tensor.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// A function's results, with a tag that tells its caller something about them, such as how they
/// were nested. `Compiled` and `Fused` keep each trace's tag for as long as they keep the trace,
/// and return it from every call that replays that trace.
struct TaggedTensors {
  Tensors tensors;
  std::shared_ptr<void> tag;
};

using TaggedFunction = std::function<TaggedTensors(const Tensors&)>;

namespace detail {

inline TaggedFunction with_null_tag(std::function<Tensors(const Tensors&)> f) {
  return [f = std::move(f)](const Tensors& arguments) { return TaggedTensors{f(arguments), {}}; };
}

}  // namespace detail

}  // namespace plait
#pragma GCC visibility pop
