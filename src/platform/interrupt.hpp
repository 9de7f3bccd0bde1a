#pragma once

namespace plait::detail {

/// Calls what `set_interrupt_check` was given, unless this thread has just done so. It may throw,
/// and no lock may be held.
void check_for_interrupt();

}  // namespace plait::detail
