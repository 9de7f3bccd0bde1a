#pragma once

#include "dispatch/recompute_log.hpp"

namespace plait::detail {

/// Whether to update running statistics now. A checkpointed function does so in its first run
/// alone. Its results do not depend on them, so they are not among what must stay unchanged.
inline bool updates_running(std::initializer_list<Tensor> statistics) {
  for (const Tensor& x : statistics) RecomputeLog::note_new(array_of(x).storage);
  return !RecomputeLog::is_repeating();
}

}  // namespace plait::detail
