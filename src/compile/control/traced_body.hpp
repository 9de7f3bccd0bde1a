#pragma once

#include "compile/control/subplan.hpp"
#include "dispatch/trace.hpp"
#include "transforms/autograd_engine.hpp"

namespace plait::detail::compiler {

/// An argument of a body: a contiguous placeholder, and the mark by which the tape knows it.
struct Variable {
  /// It has a mark if gradients are recorded and its dtype can have one.
  Variable(const Shape& shape, DType dtype, Device device);
  explicit Variable(const Tensor& like) : Variable(like.shape(), like.dtype(), like.device()) {}
  explicit Variable(Array placeholder) : array(std::move(placeholder)) {}

  /// The argument, before anything is written to it.
  Tensor tensor() const;

  Array array;
  Edge mark;
};
using Variables = std::vector<Variable>;

/// A variable like each tensor.
Variables variables_like(const Tensors& tensors);
Tensors tensors_of(const Variables& variables);

/// The function of a loop or a branch, traced once. It keeps the tape of that one call, so that its
/// derivatives are traced without calling it again.
///
/// As a step on the outer tape, its *inputs* are the operands for its variables, then each view of
/// a tensor from outside that it reads, and then the older tensors that its results depend on.
class TracedBody {
 public:
  /// What becomes of the host state that the function reads, such as a generator's.
  enum class HostReads : std::uint8_t {
    /// It becomes variables after the others, so that a derivative can be given the same.
    lifted,
    /// Each run of the subplan takes it.
    kept,
  };

  /// Traces a user's function, which may write to its first `writable` arguments. Throws
  /// `ValueError` if it writes to another tensor that it did not make, or uses a leaf's `grad`.
  static std::shared_ptr<const TracedBody> of(const Function& f, const Tensors& models,
                                              std::size_t writable, HostReads host_reads,
                                              const char* function);
  /// Traces `more` after this body's steps. `variables` must include this body's.
  std::shared_ptr<const TracedBody> derive(Variables variables,
                                           const std::function<Tensors()>& more) const;

  const Variables& variables() const { return variables_; }
  const Tensors& results() const { return results_; }
  /// Its inputs are the variables and then `captured()`.
  const Schedule& subplan() const { return subplan_; }
  const Tensors& captured() const { return captured_; }
  const char* function() const { return function_; }

  /// The operands of the lifted variables for so many runs, each as [runs, words].
  Tensors take_host_words(std::int64_t runs) const;
  /// The inputs, given the operands.
  Tensors inputs_for(const Tensors& operands) const {
    return chained(operands, captured_, sources_);
  }
  std::size_t input_count() const { return variables_.size() + captured_.size() + sources_.size(); }
  /// How many of the inputs have elements, which a derivative needs unchanged.
  std::size_t saved_count() const { return variables_.size() + captured_.size(); }

  // These are for `derive`'s function. An undefined tensor stands for zero.

  /// The gradients of the `wanted` inputs, given a cotangent for each result.
  Tensors pull_back(const Tensors& cotangents, const Flags& wanted) const;
  /// The tangents of the results, given one for each input.
  Tensors push_forward(const Tensors& tangents) const;

 private:
  TracedBody(const char* function, std::uint64_t since) : function_(function), since_(since) {}

  void trace(const std::function<Tensors()>& f, const TracedBody* first, std::size_t writable,
             HostReads host_reads);
  /// Lifts the host reads of a trace into variables.
  void lift_host_reads(const Trace& trace);
  void build_subplan(const Trace& trace, std::span<const Trace::HostRead> host_reads,
                     std::size_t writable);
  /// The graph from the flagged inputs to the results. Unflags the inputs that have no history.
  Subgraph graph_from(Flags& inputs) const;

  const char* function_;
  /// The nodes of this body, and of those that it derives from, have this sequence or more.
  std::uint64_t since_;
  Variables variables_;
  Tensors results_;
  std::vector<Edge> result_edges_;
  std::vector<Trace::Entry> steps_;
  std::vector<std::shared_ptr<Storage>> made_;
  std::vector<std::pair<HostSource, Runtime*>> lifted_reads_;
  /// The device of each lifted variable.
  std::vector<Runtime*> lifted_runtimes_;
  Schedule subplan_;
  Tensors captured_;
  Tensors sources_;
};

/// Throws `ValueError`, calling x `what`, unless it is one `bool`. Returns it as a scalar.
Tensor as_predicate(const Tensor& x, const char* function, const char* what);

/// Zeros like `model` in place of an undefined tensor.
Tensor or_zeros_like(const Tensor& x, const Array& model, Device device);

}  // namespace plait::detail::compiler
