#pragma once

#include <concepts>
#include <optional>

#include "plait/shape.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// A `std::optional` of a list, which can also be written as the list's items: `{.shape = {64,
/// 8}}`.
/// `{}` is no list; an empty one is `Shape()`.
template <class List>
class OptionalList : public std::optional<List> {
  using Item = typename List::value_type;
  template <class T>
  static constexpr bool is_item =
      std::integral<Item> ? std::integral<T> : std::convertible_to<T, Item>;

 public:
  using std::optional<List>::optional;
  OptionalList() = default;
  template <std::same_as<List> Same>
  OptionalList(const std::optional<Same>& list) : std::optional<List>(list) {}
  template <class... Items>
    requires(sizeof...(Items) > 0 && (is_item<std::decay_t<const Items>> && ...))
  OptionalList(const Items&... items) : std::optional<List>(List{static_cast<Item>(items)...}) {}
};

template <class List>
bool operator==(const OptionalList<List>& a, const OptionalList<List>& b) {
  return static_cast<const std::optional<List>&>(a) == static_cast<const std::optional<List>&>(b);
}

using OptionalDims = OptionalList<Dims>;

}  // namespace plait
#pragma GCC visibility pop
