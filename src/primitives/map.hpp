#pragma once

#include "core/loop.hpp"
#include "ir/program.hpp"
#include "primitives/primitive.hpp"

namespace plait::detail {

/// The bits of a program's scalars.
using ScalarBits = SmallVector<std::uint64_t, 4>;

/// Runs a program at each position of `shape`, to which its inputs broadcast.
struct Map final : PrimitiveBase<Map> {
  Map(const char* function, const Program& code, const Shape& over)
      : PrimitiveBase(function), program(&code), shape(over) {}

  const char* name() const override { return "Map"; }
  bool operator==(const Map&) const = default;
  std::size_t hash() const override;
  std::optional<Device> target_device() const override { return device; }
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  /// The unsimplified loop over the inputs, the outputs and, if `with_index`, the element's index.
  Loop loop(Arrays inputs, Arrays outputs, bool with_index) const;

  const Program* program;
  Shape shape;
  ScalarBits scalars;
  /// Needed only if there are no inputs.
  std::optional<Device> device;
};

}  // namespace plait::detail
