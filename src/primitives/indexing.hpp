#pragma once

#include "primitives/reduce.hpp"

namespace plait::detail {

/// Picks one element of a tensor for each position of `shape`. On each of the tensor's axes, the
/// coordinate either comes from an `int64` index, broadcast to `shape`, or is one of the
/// position's. `take`, `take_along_axis` and NumPy's advanced indexing are all of this form.
struct Selection {
  /// In `sources`: the coordinate comes from the next index.
  static constexpr std::int64_t indexed = -1;

  Shape shape;
  /// For each axis of the tensor, an axis of `shape`, or `indexed`.
  Dims sources;
  /// Whether a negative index counts from the end, rather than being out of range.
  bool from_end = true;

  bool operator==(const Selection&) const = default;

  /// The size and stride of an axis that an index moves along.
  struct IndexedAxis {
    std::int64_t size;
    std::int64_t stride;
    /// What is added to a negative index.
    std::int64_t wrap;
  };
  using IndexedAxes = SmallVector<IndexedAxis, 4>;
  IndexedAxes indexed_axes(const Layout& tensor) const;

  /// The operands of `loop`, before the indices.
  enum Operand : std::uint8_t { picked, dense, first_index };
  /// The simplified loop over `shape`. `dense` has one element for each position, and `picked` is
  /// the tensor before the indices' offsets are added.
  Loop loop(const Layout& tensor, const Layout& dense_side, Arrays indices) const;
};

/// Throws the `IndexError` for an index outside an axis of this size. Checks of values borrow
/// this way of reporting: a whole message, "function: cause", is thrown as a `ValueError`. One
/// with "{}", where a failed matrix's batch entry is named, is thrown as a `LinAlgError`.
[[noreturn]] void fail_index(const char* function, std::int64_t index, std::int64_t size);

/// Reads a selection. Inputs: the tensor, then the indices.
struct Gather final : PrimitiveBase<Gather> {
  Gather(const char* function, Selection picks)
      : PrimitiveBase(function), selection(std::move(picks)) {}

  const char* name() const override { return "Gather"; }
  bool operator==(const Gather&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Selection selection;
};

/// A tensor with values written to a selection. Inputs: the tensor, the values, then the indices.
/// The output may be the tensor itself.
struct Scatter final : PrimitiveBase<Scatter> {
  Scatter(const char* function, Selection picks, std::optional<Combine> how)
      : PrimitiveBase(function), selection(std::move(picks)), combine(how) {}

  const char* name() const override { return "Scatter"; }
  bool operator==(const Scatter&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Selection selection;
  /// How a value joins the element, which then has a compute type. Without it the value replaces
  /// the element, and of several for one element any may stay.
  std::optional<Combine> combine;
};

}  // namespace plait::detail
