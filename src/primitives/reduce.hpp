#pragma once

#include "plait/scalar.hpp"
#include "primitives/map.hpp"

namespace plait::detail {

/// How two values become one. `minimum` and `maximum` propagate NaN.
enum class Combine : std::uint8_t { add, multiply, minimum, maximum };

/// The opcode that combines two values so.
Op opcode_of(Combine combine);
/// The value that changes nothing. An infinity becomes an integer dtype's limit when it is cast.
Scalar identity_of(Combine combine);

/// Combines the one real output of `prologue` along some axes, without storing it.
struct Reduce final : PrimitiveBase<Reduce> {
  /// `result` has the compute type of the prologue's output, in which the values accumulate.
  Reduce(Map map, Combine how, AxisSet along, bool keep, DType result)
      : PrimitiveBase(map.function()),
        prologue(std::move(map)),
        combine(how),
        axes(along),
        keepdims(keep),
        dtype(result) {}

  const char* name() const override { return "Reduce"; }
  bool operator==(const Reduce&) const = default;
  std::optional<Device> target_device() const override { return prologue.device; }
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  /// The simplified loops, each over the operands of `Map::loop` with one output.
  struct Loops {
    Loop kept;
    Loop reduced;
    /// Whether the largest input's neighbours in memory lie along `reduced`, not `kept`.
    bool along_memory;
  };
  Loops loops(Arrays inputs, const Array& output, bool with_index) const;

  /// Finishes a reduction that was done in parts. `partials` is [parts, elements of the output], in
  /// the compute type.
  static void combine_partials(Backend& backend, Combine combine, const Array& partials,
                               const Array& output, const char* function);

  Map prologue;
  Combine combine;
  AxisSet axes;
  bool keepdims;
  DType dtype;
};

}  // namespace plait::detail
