#pragma once

#include "dispatch/trace.hpp"
#include "distributed/group.hpp"

namespace plait::detail::cluster {

/// An asynchronous collective on tensors, as two dispatched steps: one starts it, and one waits for
/// it. Both name its operands, so compiled code keeps them alive in between, and overlaps as eager
/// code does. Nothing is recorded on the tape.
class AsyncCollective {
 public:
  /// The operands are contiguous, and only an all-reduce or a broadcast may have one as both.
  /// Either may be undefined, but then the other is on `device`.
  AsyncCollective(const std::shared_ptr<Group>& group, Call call, Tensor input, Tensor output,
                  Device device);
  AsyncCollective(const AsyncCollective&) = delete;
  AsyncCollective& operator=(const AsyncCollective&) = delete;
  ~AsyncCollective();

  /// Throws `ValueError` unless the call started in the current trace, or both are outside any.
  void require_same_trace() const;
  /// The output. Call it once, in that trace.
  Tensor land();

  /// What the two steps share when they run.
  struct State;

 private:
  void add_wait();

  std::shared_ptr<State> state_;
  Tensors operands_;
  /// First a dummy element, without which the dispatcher would skip a call whose output is empty.
  /// Then the output, if there is one.
  Tensors results_;
  const Trace* trace_ = Trace::current();
  bool has_landed_ = false;
};

/// "float32 [2, 3] on cuda", for the checking mode.
std::string describe(const Tensor& x);

}  // namespace plait::detail::cluster
