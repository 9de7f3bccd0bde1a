#pragma once

#include "compile/binding.hpp"
#include "compile/passes/passes.hpp"

namespace plait::detail::compiler {

/// A subplan after its passes, to be run step after step with nothing to decide or allocate
/// between.
///
/// Its inputs are the carried ones, the sliced ones and the shared ones, and its results the
/// carried ones and the stacked ones.
class Stepper {
 public:
  /// The memory and the operands of one call.
  class Run {
   public:
    /// The sliced inputs and the stacked outputs have an axis of steps in front of contiguous
    /// slices. The carried outputs are new and contiguous.
    Run(const Stepper& stepper, Arrays inputs, Arrays outputs);

    /// Queues a step on this entry of the sliced and stacked operands.
    void step(std::int64_t at);
    /// What the next step would get.
    const Array& carry(std::size_t i) const { return carries_[turn_][i]; }
    /// Leaves the carry in its outputs.
    void finish() const;

   private:
    /// An operand of a step that moves along a sliced or stacked array.
    struct Moving {
      std::size_t array;
      std::int64_t first;
      std::int64_t stride;
    };

    /// Lists the steps' operands. `strides` has each buffer's bytes from step to step.
    void list_arrays(std::size_t turn, const Dims& strides);

    const Stepper& stepper_;
    Bindings bindings_;
    /// The carry goes back and forth between two places (double buffering), so there are two of
    /// each.
    std::array<std::vector<Array>, 2> carries_;
    std::array<std::vector<Array>, 2> arrays_;
    std::array<std::vector<const Array*>, 2> operands_;
    std::vector<Moving> moving_;
    std::size_t turn_ = 0;
  };

  Stepper(Schedule subplan, std::size_t carried, std::size_t sliced, const char* function);

  const Schedule& schedule() const { return schedule_; }

 private:
  /// Gives each result a whole buffer, unless it is a carry that stays where it is.
  void separate_results();
  /// Has a copy fill each stacked result whose kernels cannot write in the middle of an array.
  void stage_stacked_results();

  const char* function_;
  Schedule schedule_;
  std::size_t carried_;
  std::size_t sliced_;
  /// These are bound as inputs are, so the schedule does not list them.
  BufferViews results_;
  MemoryPlan memory_;
};

}  // namespace plait::detail::compiler
