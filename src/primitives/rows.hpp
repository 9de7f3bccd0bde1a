#pragma once

// Primitives that work through a contiguous input in order.

#include "primitives/reduce.hpp"

namespace plait::detail {

/// Each element combined with all before it in its row. The input has a real compute type.
struct Scan final : PrimitiveBase<Scan> {
  Scan(const char* function, Combine how) : PrimitiveBase(function), combine(how) {}

  const char* name() const override { return "Scan"; }
  bool operator==(const Scan&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Combine combine;
};

/// Each row in order, equal elements in theirs. The input has a real compute type, in which NaN
/// ranks above every number and -0 equals 0.
struct Sort final : PrimitiveBase<Sort> {
  enum class Result : std::uint8_t { elements, positions };

  Sort(const char* function, Result wanted, bool is_descending, int bits)
      : PrimitiveBase(function), result(wanted), descending(is_descending), key_bits(bits) {}

  const char* name() const override { return "Sort"; }
  bool operator==(const Sort&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Result result;
  bool descending;
  /// Only this many low bits of an element can be set.
  int key_bits;
};

/// How many elements of a `bool` input are set in each tile of its row-major order, as `int64`.
struct CountFlags final : PrimitiveBase<CountFlags> {
  static constexpr std::int64_t tile = 4096;

  explicit CountFlags(const char* function) : PrimitiveBase(function) {}

  const char* name() const override { return "CountFlags"; }
  bool operator==(const CountFlags&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;
};

/// The coordinates of the set flags, [count, axes]. Inputs: the flags, then the running sums of
/// their `CountFlags`.
struct LocateFlags final : PrimitiveBase<LocateFlags> {
  LocateFlags(const char* function, std::int64_t set) : PrimitiveBase(function), count(set) {}

  const char* name() const override { return "LocateFlags"; }
  bool operator==(const LocateFlags&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  std::int64_t count;
};

}  // namespace plait::detail
