#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>

#include "plait/shape.hpp"

namespace plait::detail {

/// A small thread-safe cache that evicts the least recently used value. An evicted value lives on
/// while a caller holds it. Values are made and destroyed outside the lock.
template <class Value>
class LruCache {
 public:
  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  /// The value of `key`. If there is none, `make()` gives a `shared_ptr` to it.
  template <class Make>
  std::shared_ptr<Value> find(const Dims& key, const Make& make) {
    std::list<Entry> dropped;
    std::unique_lock lock(mutex_);
    if (const auto found = std::ranges::find(entries_, key, &Entry::key); found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
      return found->value;
    }
    lock.unlock();
    std::shared_ptr<Value> value = make();
    lock.lock();
    entries_.push_front({key, value});
    if (entries_.size() > capacity_) dropped.splice(dropped.end(), entries_, --entries_.end());
    return value;
  }

  void erase(const Dims& key) {
    std::list<Entry> dropped;
    const std::scoped_lock lock(mutex_);
    if (const auto found = std::ranges::find(entries_, key, &Entry::key); found != entries_.end())
      dropped.splice(dropped.end(), entries_, found);
  }

  void clear() {
    std::list<Entry> dropped;
    const std::scoped_lock lock(mutex_);
    dropped.swap(entries_);
  }

 private:
  struct Entry {
    Dims key;
    std::shared_ptr<Value> value;
  };

  std::size_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace plait::detail
