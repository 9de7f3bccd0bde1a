#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <variant>

#include "plait/tensor.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// Python's `start:stop:step`.
struct Slice {
  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  std::int64_t step = 1;
};

/// An open end of a slice: `slice(none, 3)` is `:3`.
inline constexpr std::nullopt_t none = std::nullopt;

/// `slice()` is `:`, `slice(a)` is `a:`, `slice(a, b)` is `a:b` and `slice(none, none, -1)` is
/// `::-1`.
inline Slice slice(std::optional<std::int64_t> start = none,
                   std::optional<std::int64_t> stop = none, std::int64_t step = 1) {
  return {start, stop, step};
}

/// The type of `ellipsis`.
struct Ellipsis {};
/// Stands for all the axes that an index does not mention.
inline constexpr Ellipsis ellipsis;

/// The type of `newaxis`.
struct NewAxis {};
/// Inserts an axis of size 1.
inline constexpr NewAxis newaxis;

/// One entry of an index, as in NumPy.
struct IndexItem {
  template <std::integral Integer>
  IndexItem(Integer position) : value(static_cast<std::int64_t>(position)) {}
  IndexItem(Slice range) : value(range) {}
  IndexItem(Ellipsis rest) : value(rest) {}
  IndexItem(NewAxis axis) : value(axis) {}
  IndexItem(const Tensor& positions) : value(positions) {}

  std::variant<std::int64_t, Slice, Ellipsis, NewAxis, Tensor> value;
};

/// A whole index: `{i, slice(a, b), ellipsis}`, or one item alone.
struct Index {
  Index() = default;
  Index(std::initializer_list<IndexItem> list) : items(list) {}
  template <std::convertible_to<IndexItem> Item>
  Index(const Item& item) : items{IndexItem(item)} {}

  std::vector<IndexItem> items;
};

}  // namespace plait
#pragma GCC visibility pop
