#pragma once

// The passes over a schedule, in the order that `Plan` runs them.

#include "compile/schedule.hpp"

namespace plait::detail::compiler {

/// Drops the steps, and the outputs of steps, that nothing needs.
void drop_dead_work(Schedule& schedule);
/// Drops each step that computes what an earlier one has.
void drop_repeated_work(Schedule& schedule);
/// Drops each copy of a whole buffer where one buffer can serve as both.
void drop_copies(Schedule& schedule);
/// Has attention write its results where they would be copied to, as they are to join its heads.
void redirect_attention(Schedule& schedule);
/// Joins element-wise steps with each other, and with reductions, row maps and products.
void fuse_steps(Schedule& schedule);
/// Lets maps and row maps overwrite the temporaries that they are the last to read.
void write_in_place(Schedule& schedule);
/// Joins neighbouring maps that run one program and do not depend on each other.
void batch_maps(Schedule& schedule);
/// Copies small inputs and results, among the first so many, to and from temporaries, so that a
/// recording does not depend on their addresses.
void stage_small_buffers(Schedule& schedule, std::size_t inputs, std::size_t results);

/// The allocations that serve a schedule.
struct Memory {
  struct Slot {
    Runtime* runtime;
    std::size_t bytes;
    /// Whether it ends as a result. Until that is computed, it serves temporaries.
    bool is_result;
  };

  std::vector<Slot> slots;
  /// For each buffer that is its own or live, and is used; otherwise -1.
  std::vector<int> slot_of;
};

/// Lets buffers that are not needed at the same time share a slot. The first so many results
/// are returned to the caller, who may keep any number of them, so their slots are no larger.
Memory plan_memory(const Schedule& schedule, std::size_t returned);

}  // namespace plait::detail::compiler
