#pragma once

#include <functional>

namespace plait::detail {

/// Runs `work` at once, even while this thread traces or keeps a recompute log, which hear nothing
/// of it. It must read only tensors that have values and never change, so what it makes is a
/// constant.
void run_untraced(const std::function<void()>& work);

}  // namespace plait::detail
