#pragma once

// A narrow parameter is the rounding of its *master*, a `float32` tensor that takes the updates,
// most of which would be too small to change the parameter itself.

#include "ir/value.hpp"

namespace plait::detail {

/// The value that an update starts from. `master` is a number, unless the parameter is narrow. An
/// element that is not its master's rounding has been written by someone else, and that write wins.
inline Value precise_value(const Value& parameter, const Value& master) {
  if (master.is_weak()) return parameter;
  return where(cast(master, parameter.dtype()) == parameter, master, widen(parameter));
}

/// What an update stores, in the order of `OptimizerState::Slot::written`.
inline Values updated(const Value& parameter, const Value& moved, Values moments = {}) {
  moments.insert(moments.begin(), cast(moved, parameter.dtype()));
  if (moved.dtype() != parameter.dtype()) moments.push_back(moved);
  return moments;
}

}  // namespace plait::detail
