#pragma once

#include <array>

#include "primitives/primitive.hpp"

namespace plait::detail {

/// x [batch, groups, in, 3 axes of space] and a weight [groups, out, in, 3 axes of taps] give
/// [batch, groups, out, 3 axes of space]. At a place p, tap t reads x at
/// p * stride + t * dilation - padding, and 0 outside it. Both have one dtype, as for `Matmul`.
struct Convolution final : PrimitiveBase<Convolution> {
  using Triple = std::array<std::int64_t, 3>;
  /// Of x and the output. The weight shares the last two.
  enum Axis : std::uint8_t { batch, group, channel, space };

  Convolution(const char* function, DType result) : PrimitiveBase(function), dtype(result) {}

  const char* name() const override { return "Convolution"; }
  bool operator==(const Convolution&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  /// The sizes of the space that the taps reach, padding included.
  Triple reach(const Layout& weight) const;
  /// x as a contiguous array of that space, in another dtype.
  Array padded(Backend& backend, const Array& x, const Layout& weight, DType as) const;

  Triple stride{1, 1, 1};
  Triple dilation{1, 1, 1};
  /// Before x; a negative one skips elements.
  Triple padding{};
  /// Of the output.
  Triple sizes{1, 1, 1};
  /// The operands' dtype, or their compute type.
  DType dtype;
};

}  // namespace plait::detail
