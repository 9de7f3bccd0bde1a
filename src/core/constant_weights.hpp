#pragma once

#include <unordered_set>

#include "core/array.hpp"
#include "core/scoped_value.hpp"

namespace plait::detail {

/// While it lives, lists the storages that this thread's recording reads and never writes. A kernel
/// may read a weight in those before the kernels ahead of it have ended.
class ConstantWeights {
 public:
  using Storages = std::unordered_set<const Storage*>;

  explicit ConstantWeights(Storages storages)
      : storages_(std::move(storages)), scope_(current, &storages_) {}

  static bool contain(const Array& x) {
    return current != nullptr && current->contains(x.storage.get());
  }

 private:
  static inline thread_local const Storages* current = nullptr;

  Storages storages_;
  ScopedValue<const Storages*> scope_;
};

}  // namespace plait::detail
