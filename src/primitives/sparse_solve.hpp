#pragma once

#include <span>
#include <vector>

#include "primitives/primitive.hpp"

namespace plait::detail {

/// An order in which a GPU can substitute rows. A *level* is the rows that depend only on earlier
/// levels, a *step* is those of them that one group of threads takes at once, and a *stage* is the
/// steps of one launch. No group waits for another.
struct SolveSchedule {
  static constexpr int threads = 256;

  struct Stage {
    std::int64_t first_step;
    /// Either a wide level's steps, one for each group, or those of narrow levels, for one group.
    std::int64_t groups;
    std::int64_t steps_in_group;
  };

  /// For a strict triangle in compressed rows.
  SolveSchedule(std::span<const std::int64_t> starts, std::span<const std::int32_t> columns,
                bool is_lower);

  /// The rows, level by level.
  std::vector<std::int32_t> order;
  /// For each step and the end: where it starts in `order`, and how many threads share each row.
  std::vector<std::int32_t> steps;
  std::vector<Stage> stages;
};

/// The x for which (I + N) @ x = b, where N is strictly triangular, and b is a vector or a matrix.
/// All inputs reach a back end contiguous.
struct SparseSolve final : PrimitiveBase<SparseSolve> {
  /// N is in compressed rows, with `int64` starts, `int32` columns and values of b's dtype. Only a
  /// GPU gets the last two, which are its schedule's.
  enum Input : std::uint8_t { b, starts, columns, values, order, steps };

  SparseSolve(const char* function, bool lower) : PrimitiveBase(function), is_lower(lower) {}

  const char* name() const override { return "SparseSolve"; }
  bool operator==(const SparseSolve&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  bool is_lower;
  std::shared_ptr<const std::vector<SolveSchedule::Stage>> stages;
};

}  // namespace plait::detail
