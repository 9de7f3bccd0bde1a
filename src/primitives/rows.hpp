#pragma once

// Primitives that work along the last axis of a contiguous input.

#include "primitives/reduce.hpp"

namespace plait::detail {

/// Each element combined with all before it in its row. The input has a real compute type.
struct Scan final : PrimitiveBase<Scan> {
  Scan(const char* function, Combine how) : PrimitiveBase(function), combine(how) {}

  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Combine combine;
};

/// The `int64` positions that put each row of `uint32` or `uint64` keys in ascending order, equal
/// keys in theirs. Every dtype and direction is a mapping to such keys.
struct Argsort final : PrimitiveBase<Argsort> {
  Argsort(const char* function, int bits) : PrimitiveBase(function), key_bits(bits) {}

  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  /// Only this many low bits of a key can be set.
  int key_bits;
};

}  // namespace plait::detail
