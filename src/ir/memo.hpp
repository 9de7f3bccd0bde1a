#pragma once

// Tables of what has been made from programs, whose entries last as long as the process.

#include <mutex>

#include "platform/fork.hpp"

namespace plait::detail {

/// Guards all the tables, so that `fork` has one lock to hold.
inline std::mutex& memo_mutex() {
  static std::mutex& mutex = []() -> std::mutex& {
    static std::mutex made;
    hold_across_fork(made);
    return made;
  }();
  return mutex;
}

/// The entry for `key`, which `make` gives if there is none. That runs unlocked, since it makes
/// other programs, so two threads may both run it; the first result is kept.
template <class Map, class Key, class Make>
const auto& memoized(Map& known, const Key& key, const Make& make) {
  std::unique_lock lock(memo_mutex());
  if (const auto found = known.find(key); found != known.end()) return found->second;
  lock.unlock();
  auto made = make();
  lock.lock();
  return known.try_emplace(typename Map::key_type(key), std::move(made)).first->second;
}

}  // namespace plait::detail
