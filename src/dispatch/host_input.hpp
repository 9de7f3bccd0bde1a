#pragma once

// Host state that work depends on and that changes from call to call: a generator's, or a learning
// rate. A replay takes it anew, and a recomputation gets what the first run got.

#include <array>

#include "dispatch/tensor.hpp"

namespace plait::detail {

using LiveWords = std::array<std::uint64_t, 4>;
/// Reads the state, and may advance it. It must own what it reads.
using LiveSource = std::function<LiveWords()>;

struct Live {
  LiveWords words{};
  /// While tracing, in place of `words`: an `int64` vector that each replay fills with them.
  Tensor traced{};
};

/// The state, for work on `device`.
Live take_live(const LiveSource& source, Device device);

}  // namespace plait::detail
