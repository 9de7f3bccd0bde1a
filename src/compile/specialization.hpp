#pragma once

#include "compile/pullback.hpp"

namespace plait::detail::compiler {

/// A compiled function for one signature.
///
/// Its *inputs* are the arguments and then the `grad` of leaves that it reads. Placeholders stand
/// for them while tracing, except for those that the function also captures, which are *pinned*.
class Specialization {
 public:
  /// Traces `f`: twice, if the first time shows that inputs must be pinned.
  static std::shared_ptr<Specialization> trace(const Function& f, const Tensors& arguments);

  /// The inputs, if it suits the arguments and the state of the leaves.
  std::optional<Tensors> match(const Tensors& arguments) const;
  Tensors run(const Tensors& arguments, const Tensors& inputs);
  std::string explain() const { return executable_->explain(); }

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
  };

  Specialization(const Function& f, const Tensors& arguments, Pins pins);
  ScheduleBuilder trace_schedule(const Function& f, const Tensors& arguments);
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
  std::atomic<bool> has_run_{false};
};

}  // namespace plait::detail::compiler
