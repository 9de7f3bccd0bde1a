#pragma once

#include "compile/schedule.hpp"
#include "ir/row_program.hpp"
#include "primitives/map.hpp"

namespace plait::detail::compiler {

/// An operand of a program, broadcast to the shape that the program runs over.
struct Port {
  friend bool operator==(const Port&, const Port&) = default;

  BufferView view;
  Extent extent = Extent::element;
};

/// A step that runs a program at each position of a shape, in the one form that fusing works on.
struct FusionGroup {
  enum class Kind : std::uint8_t { map, reduce, rows, product };
  /// The buffer of a product's first input, its sums.
  static constexpr int sums = -1;

  /// Returns nothing for a step without a program, or with an empty operand.
  static std::optional<FusionGroup> of(const Step& step);
  /// Returns nothing if the primitive cannot run the group.
  std::optional<Step> to_step() const;

  /// This group run over the shape of `there`, a view of elements within the group's own view
  /// `here`. Returns nothing if strides cannot express that.
  std::optional<FusionGroup> moved(const BufferView& here, const BufferView& there) const;
  FusionGroup with_outputs(const Flags& kept) const;
  /// A sum over all axes but the last, as a row map with a column for its output.
  std::optional<FusionGroup> as_column_sum() const;
  /// A sum, minimum or maximum of at most so many floats, as a map that reads them all.
  std::optional<FusionGroup> unrolled(std::int64_t most_terms) const;

  Kind kind;
  const Program* program;
  ScalarBits scalars;
  Shape shape;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The step that it came from, which has the primitive's parameters and a product's factors.
  Step origin;
};

/// `first` and then `second`, which have one shape, as one group with the kind and origin of
/// `host`. `links` has, for each input of `second`, the output of `first` that it is, or -1. Those
/// outputs are rounded as if they had been stored, and only the `kept` ones still are. Nothing if a
/// link does not suit.
std::optional<FusionGroup> join(const FusionGroup& first, const FusionGroup& second,
                                const FusionGroup& host, const std::vector<int>& links,
                                const Flags& kept);

}  // namespace plait::detail::compiler
