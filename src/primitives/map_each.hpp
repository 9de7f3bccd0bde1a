#pragma once

#include "primitives/map.hpp"

namespace plait::detail {

/// Runs one program as a `Map` would on each of several groups of operands, in any order. The
/// inputs are those of the first group, then of the second, and so on; likewise the outputs. What
/// one group writes, no other reads or writes. The program has inputs, and does not use the index.
struct MapEach final : PrimitiveBase<MapEach> {
  /// The dispatcher compares each input with each output, so longer lists cost more than they save.
  static constexpr std::size_t most_groups = 32;

  struct Group {
    std::int64_t count() const { return outputs[0]->count(); }

    Arrays inputs;
    Arrays outputs;
  };

  /// The groups that have elements, by whether one loop of rank 1 can serve them.
  struct Split {
    /// For each input, 0 if it is one element in every group and otherwise 1; then 1 for each
    /// output.
    Loop::Offsets strides;
    std::vector<Group> flat;
    std::vector<Group> others;
  };

  /// With the program and scalars of `map`.
  explicit MapEach(const Map& map)
      : PrimitiveBase(map.function()), program(map.program), scalars(map.scalars) {}

  const char* name() const override { return "MapEach"; }
  bool operator==(const MapEach&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  /// The groups that have elements.
  std::vector<Group> groups(Arrays inputs, Arrays outputs) const;
  Split split(Arrays inputs, Arrays outputs) const;
  /// Runs one group through the back end's `map`.
  void run_alone(Backend& backend, const Group& group) const;

  const Program* program;
  ScalarBits scalars;
};

}  // namespace plait::detail
