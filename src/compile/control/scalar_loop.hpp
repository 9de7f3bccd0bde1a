#pragma once

#include "compile/schedule.hpp"
#include "primitives/loop_map.hpp"

namespace plait::detail::compiler {

/// How a loop's operands meet its body. The inputs are the carried ones, the sliced ones and the
/// shared ones, and the outputs the carried ones and the stacked ones.
struct LoopForm {
  std::size_t carried = 0;
  std::size_t sliced = 0;
  /// Without one, the first carry is a `bool` scalar, and the loop runs while that is true.
  std::optional<std::int64_t> length{};
  bool reverse = false;
  Device device{};
  /// The size of an axis of independent examples in front of every operand, if there is one. Only
  /// a `ScalarLoop` may have it.
  std::optional<std::int64_t> examples{};
};

/// A loop over a few numbers as a `LoopMap`: every element of its body is unrolled into one
/// scalar program (scalar replacement).
struct ScalarLoop {
  /// An operand of the loop map: an element of one of the loop's, counted in row-major order.
  struct Element {
    std::size_t operand;
    std::int64_t position;
  };

  /// Nothing if the body is too large, or has a step that programs cannot express.
  static std::optional<ScalarLoop> of(const Schedule& body, const LoopForm& form,
                                      const char* function);

  /// The most steps that one launch takes.
  std::int64_t steps_in_launch(const LoopForm& form) const;
  /// Queues `steps` steps after those that are `done`, which have left their carry in the outputs.
  void launch(const LoopForm& form, Arrays operands, Arrays results, std::int64_t done,
              std::int64_t steps) const;

  LoopMapper* kernel;
  LoopMap loop_map;
  std::vector<Element> inputs;
  std::vector<Element> outputs;
};

}  // namespace plait::detail::compiler
