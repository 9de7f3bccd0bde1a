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

/// The gradient to descend, with weight decay. `sign` is -1 to maximize.
inline Value effective_gradient(const Value& start, const Value& gradient, const Value& sign,
                                const Value& decay) {
  // Without decay, an infinite parameter must not become NaN.
  const Value rate = convert(decay, start.dtype());
  return mul_add(widen(gradient), sign, where(rate == 0, 0, start * rate));
}

struct Change {
  /// `skips` is as `Skip::on` gives it.
  Value stored(const Value& skips) const {
    return skips.is_weak() ? after : where(skips, before, after);
  }

  Value before;
  Value after;
};

/// What an update stores, in the order of `OptimizerState::Slot::written`.
inline Values updated(const Value& parameter, const Value& master, const Value& moved,
                      const std::vector<Change>& moments, const Value& skips) {
  Values stored{Change{parameter, cast(moved, parameter.dtype())}.stored(skips)};
  for (const Change& moment : moments) stored.push_back(moment.stored(skips));
  if (!master.is_weak()) stored.push_back(Change{master, moved}.stored(skips));
  return stored;
}

/// The new count of steps.
inline Value counted(const Value& step, const Value& skips) {
  return Change{step, step + 1}.stored(skips);
}

}  // namespace plait::detail
