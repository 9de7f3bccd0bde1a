#pragma once

#include "dispatch/trace.hpp"

namespace plait::detail::compiler {

/// What a trace took for granted about the state outside its arguments. It may be replayed only
/// while all of that still holds.
class Assumptions {
 public:
  Assumptions() = default;
  explicit Assumptions(const Trace& trace) : captured_(trace.captured()), guards_(trace.guards()) {}

  /// Call it once the trace has gone. Tensors that went with it were the function's temporaries.
  /// Throws `ValueError`, after undoing that, if the function froze or thawed one of the others.
  void settle(const char* function);

  /// For a graph, which goes on with the same tensors whether or not their owners still hold them.
  /// It also takes their histories as the trace left them.
  void keep_tensors_alive();

  /// Why the trace no longer applies, or null if it does.
  const char* violation() const;
  /// Whether a captured tensor has lost a handle, which is all that shows of a variable being
  /// rebound. The trace then never applies again.
  bool are_obsolete() const;

 private:
  std::vector<Trace::Captured> captured_;
  /// How many handles each had once the trace was gone.
  std::vector<long> handle_counts_;
  std::vector<Trace::Guard> guards_;
  std::vector<std::shared_ptr<TensorImpl>> kept_alive_;
};

}  // namespace plait::detail::compiler
