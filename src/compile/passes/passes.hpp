#pragma once

// The passes over a schedule, in the order that `Executable` runs them.

#include "compile/schedule.hpp"

namespace plait::detail::compiler {

/// For a backward pass whose first inputs are cotangents: replaces the work that comes only from
/// those that are not given by zeros. This runs before an `Executable` is made.
void drop_absent_cotangents(Schedule& schedule, const std::vector<bool>& is_given);

/// Runs all the passes from dead code elimination to horizontal fusion.
void optimize(Schedule& schedule);

/// Dead code elimination: drops the steps, and the outputs of steps, that nothing needs.
void eliminate_dead_code(Schedule& schedule);
/// Common subexpression elimination (CSE): drops each step that computes what an earlier one has.
void eliminate_common_subexpressions(Schedule& schedule);
/// Copy elision: drops each copy of a whole buffer where one buffer can serve as both.
void elide_copies(Schedule& schedule);
/// Lets attention write its results straight to where a later step would copy them, such as the
/// copy that joins its heads.
void redirect_attention(Schedule& schedule);
/// Stores the images between convolutions channels-last, where a back end prefers that.
void store_channels_last(Schedule& schedule);
/// Kernel fusion: joins element-wise steps with each other, with reductions and row maps, and with
/// products as their epilogues.
void fuse_steps(Schedule& schedule);
/// On a GPU, lets the only reader of a map's output compute it again, if that moves less memory.
void rematerialize(Schedule& schedule);
/// Joins a map or a row map, such as a norm, with the product of a single row that follows it.
void fuse_prologues(Schedule& schedule);
/// Lets maps and row maps overwrite the temporaries that they are the last to read.
void write_in_place(Schedule& schedule);
/// On the CPU, stores temporaries with a short last axis, such as the differences of all pairs of
/// points, as a plane for each entry of that axis (structure of arrays), which fills vectors.
void store_in_planes(Schedule& schedule);
/// Horizontal fusion: joins neighbouring maps that run one program and do not depend on each other.
void batch_maps(Schedule& schedule);
/// Copies the small ones among the first `inputs` inputs and `results` results to and from
/// temporaries, so that a recording does not depend on their addresses.
void stage_small_buffers(Schedule& schedule, std::size_t inputs, std::size_t results);
/// Launch merging: on a GPU, lets small steps share a launch. No pass can look into the result.
void merge_launches(Schedule& schedule);

/// The allocations that serve a schedule.
struct MemoryPlan {
  struct Slot {
    Runtime* runtime;
    std::size_t bytes;
    /// Whether it ends as a result. Until that is computed, it serves temporaries.
    bool is_result;
  };

  std::vector<Slot> slots;
  /// The slot of each buffer, or -1 for one that is unused, an input or captured.
  std::vector<int> slot_of;
};

/// Lets buffers that are not live at the same time share a slot. The first `returned` results go to
/// the caller, who may keep any number of them, so their slots are no larger than they are.
MemoryPlan plan_memory(const Schedule& schedule, std::size_t returned);

}  // namespace plait::detail::compiler
