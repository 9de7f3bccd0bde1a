#pragma once

// Host state that work depends on and that changes from call to call: a generator's, or a learning
// rate. A replay takes it anew, and a recomputation gets what the first run got.

#include <array>

#include "dispatch/tensor.hpp"

namespace plait::detail {

using HostWords = std::array<std::uint64_t, 4>;
/// Reads the state, and may advance it. It must own what it reads.
using HostSource = std::function<HostWords()>;

struct HostInput {
  HostWords words{};
  /// While tracing, in place of `words`: an `int64` vector that each replay fills with them.
  Tensor traced{};
};

/// The state, for work on `device`.
HostInput read_host_input(const HostSource& source, Device device);

}  // namespace plait::detail
