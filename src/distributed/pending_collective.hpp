#pragma once

#include "distributed/async_collective.hpp"

namespace plait::detail::cluster {

/// A differentiable collective, from its start to its result.
class PendingCollective {
 public:
  /// Checks the call and starts it. With `snapshots`, x may be written before `get`.
  PendingCollective(std::shared_ptr<Group> group, const Call& call, const Tensor& x,
                    bool snapshots);

  /// Waits, the first time.
  Tensor get();

 private:
  void start(const Tensor& x, bool snapshots);
  Tensor result_from(const Tensor& arrived) const;

  std::shared_ptr<Group> group_;
  Call call_;
  DType dtype_;
  Device device_;
  Shape result_shape_;
  /// The tape has the call where it started, since that order is the same on every rank.
  Edge history_;
  std::optional<AsyncCollective> collective_;

  std::mutex mutex_;
  Tensor result_;
  std::exception_ptr error_;
};

/// Starts a call and waits for it.
inline Tensor communicate(const std::shared_ptr<Group>& group, const Call& call, const Tensor& x) {
  return PendingCollective(group, call, x, false).get();
}

/// Throws `ValueError` for an unknown name.
Reduction reduction_named(std::string_view name, const char* function);

}  // namespace plait::detail::cluster
