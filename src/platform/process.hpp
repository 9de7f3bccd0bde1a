#pragma once

namespace plait::detail {

int process_id();

/// As `pthread_atfork`: any handler may be null, and those added later run first before the fork.
/// Returns whether they were added, which they are not on a system without `fork`.
bool on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) noexcept;

/// As `std::atexit`, for a handler that is given the exit status. Returns false, and adds nothing,
/// where the C library does not tell that.
bool on_exit_with_status(void (*handler)(int status));

}  // namespace plait::detail
