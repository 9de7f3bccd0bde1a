#pragma once

#include "compile/executable.hpp"
#include "compile/schedule_builder.hpp"

namespace plait::detail::compiler {

/// The backward pass of a compiled function whose results still require gradients when it returns.
/// It is traced right after the function, and is an executable of its own.
class Pullback : public std::enable_shared_from_this<Pullback> {
 public:
  /// Goes on with the trace. Null if no result requires a gradient.
  static std::shared_ptr<Pullback> trace(const Trace& trace, const Tensors& arguments,
                                         const Tensors& results);

  /// What the function's executable must also return, for `record`. Only the first call gives it.
  std::vector<Array> take_saved() { return std::move(saved_); }
  /// Makes the executable, once the trace has gone.
  void finish();
  /// Puts one call on the tape.
  void record(const Tensors& arguments, const Tensors& results, std::span<const Array> saved) const;

 private:
  struct Call;
  struct CallRules;

  void trace_gradients(const Trace& trace, const Tensors& outputs, const Tensors& sources);

  /// The positions of the results that have gradients.
  std::vector<std::size_t> tracked_;
  /// What those depend on: arguments by position, and then captured tensors.
  std::vector<std::size_t> arguments_;
  Tensors captured_;
  /// For each of those, whether the executable returns its gradient.
  Flags has_gradient_;
  std::vector<Array> saved_;
  std::optional<ScheduleBuilder> builder_;
  std::unique_ptr<Executable> executable_;
  /// What tracing the pass threw, which matters only to a caller who runs it.
  std::exception_ptr failure_;
};

}  // namespace plait::detail::compiler
