#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "dispatch/tensor.hpp"

namespace plait::detail {

/// The hooks on the outputs of one node.
class Hooks {
 public:
  using Call = std::function<std::optional<Tensor>(const Tensor&)>;

  /// Returns a number for `remove`.
  std::uint64_t add(std::size_t output, Call call);
  void remove(std::uint64_t number);
  /// A number that only this set of hooks has, or 0 if there is none.
  std::uint64_t version() const { return version_; }
  /// An output's gradient after its hooks, in the order that they were added.
  Tensor apply(std::size_t output, Tensor gradient) const;
  /// For `OwnershipWalk`, to which a copy of a function shows what it holds.
  std::vector<Call> copy_calls() const;

 private:
  struct Entry {
    std::size_t output;
    Call call;
  };

  void note_change();

  mutable std::mutex mutex_;
  /// Shared, so that no function is copied or destroyed under the lock: Python's take its own.
  std::map<std::uint64_t, std::shared_ptr<const Entry>> entries_;
  std::uint64_t added_ = 0;
  std::atomic<std::uint64_t> version_{0};
};

}  // namespace plait::detail
