#pragma once

#include "primitives/map.hpp"

namespace plait::detail {

/// Runs a program step after step, and feeds its first outputs back to its first inputs. This is
/// how a loop over a few numbers is one kernel, with its state in registers.
///
/// Each operand is one number of the loop, as an array [examples, steps]. Examples are independent.
/// The inputs are the carried ones, then those that change with the step, then those that do not.
/// The carried outputs, which may be exactly the carried inputs, are stored after the last step.
struct LoopMap {
  /// With these, the arguments of a kernel fit the 4 KB that CUDA allows.
  static constexpr std::size_t most_operands = 128;
  static constexpr std::size_t most_scalars = 64;

  std::int64_t examples() const { return step.shape[0]; }
  std::int64_t steps() const { return step.shape[1]; }

  /// Its shape is [examples, steps], and it does not use the index.
  Map step;
  int carried = 0;
  int sliced = 0;
  /// Whether the first carried number is a `bool`, and steps change nothing once it is false.
  bool ends_early = false;
};

/// What a back end also derives from if it can run loop maps. Elsewhere loops run step by step.
class LoopMapper {
 public:
  virtual ~LoopMapper() = default;

  /// The most steps for one launch, which keep it short enough for Ctrl-C and for watchdogs.
  virtual std::int64_t most_steps(const Program& program, std::int64_t examples) const = 0;
  /// No operand is empty.
  virtual void map_loop(const LoopMap& loop_map, Arrays inputs, Arrays outputs) = 0;
};

}  // namespace plait::detail
