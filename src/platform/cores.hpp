#pragma once

namespace plait::detail {

/// How many threads this process can keep busy: one for each physical core that it may run on, and
/// no more than its cgroup's quota pays for.
int usable_cores();

}  // namespace plait::detail
