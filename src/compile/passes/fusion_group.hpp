#pragma once

#include "compile/schedule.hpp"
#include "ir/row_program.hpp"
#include "primitives/map.hpp"

namespace plait::detail::compiler {

/// An operand of a program, broadcast to the shape that the program runs over.
struct Port {
  friend bool operator==(const Port&, const Port&) = default;

  Place place;
  Extent extent = Extent::element;
};

/// A step that runs a program at each position of a shape, in the one form that fusing works on.
struct Body {
  enum class Kind : std::uint8_t { map, reduce, rows, product };
  /// The buffer of a product's first input, its sums.
  static constexpr int sums = -1;

  /// Nothing for a step without a program, or with an empty operand.
  static std::optional<Body> of(const Step& step);
  /// Nothing if its primitive cannot run it.
  std::optional<Step> to_step() const;

  /// This, which has `here` among its places, over the shape of `there`, which is within `here`.
  /// Nothing if strides cannot express that.
  std::optional<Body> moved(const Place& here, const Place& there) const;
  Body with_outputs(const Flags& kept) const;
  /// A sum over all axes but the last, as a row map with a column for its output.
  std::optional<Body> as_column_sum() const;

  Kind kind;
  const Program* program;
  ScalarBits scalars;
  Shape shape;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Its parameters and a product's factors are in there.
  Step origin;
};

/// `first` and then `second`, which have one shape, as one body with the kind and origin of `host`.
/// `links` has, for each input of `second`, the output of `first` that it is, or -1. Those outputs
/// are rounded as if they had been stored, and only the `kept` ones still are. Nothing if a link
/// does not suit.
std::optional<Body> join(const Body& first, const Body& second, const Body& host,
                         const std::vector<int>& links, const Flags& kept);

}  // namespace plait::detail::compiler
