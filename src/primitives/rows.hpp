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
  /// If set, only so many leading positions of each row are wanted. Only the CPU takes it.
  std::optional<std::int64_t> leading;
};

/// The position in each row of its first NaN, or else of its first `minimum` or `maximum`, as
/// `int64`. The input has a real compute type, or bytes. Optional.
struct FindExtreme final : PrimitiveBase<FindExtreme> {
  FindExtreme(const char* function, Combine which) : PrimitiveBase(function), combine(which) {}

  const char* name() const override { return "FindExtreme"; }
  bool operator==(const FindExtreme&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Combine combine;
};

/// A binary search. For each element of the second input, how many of its row of the first are
/// less, as `int64`. Both are `uint32` or `uint64`, with equal leading axes. Optional.
struct Search final : PrimitiveBase<Search> {
  Search(const char* function, bool or_equal) : PrimitiveBase(function), counts_equal(or_equal) {}

  const char* name() const override { return "Search"; }
  bool operator==(const Search&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  bool counts_equal;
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
