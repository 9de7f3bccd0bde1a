#pragma once

#include "compile/assumptions.hpp"
#include "compile/pullback.hpp"

namespace plait::detail::compiler {

/// A compiled function for one signature.
///
/// Its *inputs* are the arguments and then the `grad` of leaves that it reads. Placeholders stand
/// for them while tracing, except for those that the function also captures, which are *pinned*.
class Specialization {
 public:
  /// Traces `f`: twice, if the first time shows that inputs must be pinned.
  static std::shared_ptr<Specialization> trace(const Function& f, const Tensors& arguments,
                                               const FunctionMemory& memory);

  /// The results, or nothing if the trace does not apply to these arguments and the present state.
  std::optional<Tensors> replay(const Tensors& arguments);
  /// The call that follows the trace. Nothing if another thread has changed a gradient meanwhile.
  std::optional<Tensors> run_first(const Tensors& arguments);
  /// Whether it can never apply again.
  bool is_obsolete() const { return single_use_ != nullptr || assumptions_.are_obsolete(); }
  std::string explain() const;

 private:
  using Pins = std::unordered_set<const Storage*>;

  /// What a call does with the `grad` of one leaf.
  struct GradientUse {
    enum class End : std::uint8_t { unchanged, cleared, result };

    /// Null if the leaf is an argument.
    std::shared_ptr<Node> leaf;
    std::size_t argument;
    bool is_read;
    End end;
    std::uint64_t hooks_version;
  };

  Specialization(const Function& f, const Tensors& arguments, Pins pins,
                 const FunctionMemory& memory);
  /// Appends to `found` what each `grad` that the function reads was.
  ScheduleBuilder trace_schedule(const Function& f, const Tensors& arguments, Tensors& found);
  std::optional<Tensors> run(const Tensors& arguments, bool follows_trace);
  /// The defined inputs, if the executable can take them.
  std::optional<Tensors> match_inputs(const Tensors& arguments) const;
  /// Notes the trace's uses of gradients, and adds them to the inputs and results.
  void note_gradients(const Trace& trace, const Tensors& arguments, const Tensors& stand_ins,
                      std::vector<Array>& inputs, std::vector<Array>& results);

  static Node& leaf_of(const GradientUse& use, const Tensors& arguments);
  Tensors inputs_for(const Tensors& arguments) const;
  std::vector<std::int64_t> signature_of(const Tensors& inputs, std::size_t first) const;
  /// The storages of inputs that the executable would wrongly take to differ from what it captures.
  Pins confused_among(const Tensors& inputs) const;

  Pins pins_;
  /// So that no other storage or node takes the address of a pinned one.
  Tensors pinned_;
  std::size_t argument_count_;
  std::size_t result_count_ = 0;
  std::vector<std::int64_t> argument_signature_;
  std::vector<std::int64_t> gradient_signature_;
  /// For each input that is there, where it was when traced.
  std::vector<std::int64_t> byte_offsets_;
  std::vector<GradientUse> gradient_uses_;
  std::unordered_set<const Node*> captured_leaves_;
  std::unique_ptr<Executable> executable_;
  std::shared_ptr<Pullback> pullback_;
  /// The positions of the results that are new leaves.
  std::vector<std::size_t> new_leaves_;
  /// The results that are an earlier one again, as tied weights are, with its position.
  std::vector<std::pair<std::size_t, std::size_t>> repeated_results_;
  Assumptions assumptions_;
  /// Why the trace serves only the call that made it, or null.
  const char* single_use_ = nullptr;
  /// The storages that the function turned out to capture too, so that it must be traced again.
  Pins confused_;
};

}  // namespace plait::detail::compiler
