#pragma once

// Nested values as flat lists. A *tree* is a tensor, a number, a string, a dtype, a device or a
// layer, or any pair, tuple, optional, container or plain struct of trees.

#include <cstring>
#include <ranges>
#include <string_view>
#include <tuple>

#include "plait/fields.hpp"
#include "plait/module.hpp"

#pragma GCC visibility push(default)
namespace plait {
namespace detail {

/// The leaves of some trees.
struct Leaves {
  void add(const Tensor& x);
  void add(const nn::Module& layer) { layer.append_leaves(tensors, words); }
  void add(const Scalar& x);
  void add(std::string_view text);
  void add(const std::string& text) { add(std::string_view(text)); }
  void add(DType dtype) { words.push_back(static_cast<std::uint64_t>(dtype.id())); }
  void add(Device device) { add(device.name()); }
  template <class Number>
    requires(Element<Number> || std::is_arithmetic_v<Number> || std::is_enum_v<Number>)
  void add(Number number) {
    const std::size_t at = words.size();
    words.resize(at + (sizeof(Number) + 7) / 8);
    std::memcpy(&words[at], &number, sizeof(Number));
  }

  /// Those that are defined.
  std::vector<Tensor> tensors{};
  /// Each `Scalar` that holds a real float.
  std::vector<Scalar> floats{};
  /// All the rest, and how it is nested.
  std::vector<std::uint64_t> words{};
};

template <class T>
concept Constant = Element<T> || std::is_arithmetic_v<T> || std::is_enum_v<T> ||
                   OneOf<T, DType, Device, std::string, std::string_view>;
template <class T>
concept Leaf = OneOf<T, Tensor, Scalar> || Constant<T> || std::derived_from<T, nn::Module>;
template <class T>
concept OptionalLike = std::derived_from<T, std::optional<typename T::value_type>>;
template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };
/// A copy of a view would still refer to the caller's tensors.
template <class T>
concept Container =
    std::ranges::sized_range<T> && !std::ranges::view<T> && requires(T x) { x.resize(0); };
template <class T>
concept Dictionary = std::ranges::sized_range<T> && Constant<typename T::key_type> &&
                     requires { typename T::mapped_type; };

template <class T>
consteval bool is_tree();

/// A part that is `const`, or a reference, could not be given other tensors.
template <class... Parts>
inline constexpr bool are_trees =
    ((Constant<std::remove_const_t<Parts>> || is_tree<Parts>()) && ...);

template <class T>
consteval bool is_tree() {
  // NOLINTNEXTLINE(bugprone-branch-clone): the order of the cases matters.
  if constexpr (std::is_const_v<T> || !std::is_object_v<T> || !std::is_copy_constructible_v<T>) {
    return false;
  } else if constexpr (Leaf<T>) {
    return true;
  } else if constexpr (OptionalLike<T> || Container<T> || Dictionary<T>) {
    return is_tree<typename T::value_type>();
  } else if constexpr (TupleLike<T>) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return are_trees<std::tuple_element_t<I, T>...>;
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else if constexpr (field_count<T>() > 0) {
    const auto check = []<class... Field>(Field&...) {
      return std::bool_constant<are_trees<Field...>>();
    };
    return decltype(with_fields<field_count<T>()>(std::declval<T&>(), check))::value;
  } else {
    return false;
  }
}

/// Calls `visit` with each leaf of a tree, and with the length of each part that can have several.
template <class Tree, class Visit>
void for_each_leaf(Tree& tree, const Visit& visit) {
  using T = std::remove_const_t<Tree>;
  const auto each = [&](auto&... parts) { (for_each_leaf(parts, visit), ...); };
  if constexpr (Leaf<T>) {
    visit(tree);
  } else if constexpr (OptionalLike<T>) {
    visit(tree.has_value());
    if (tree) each(*tree);
  } else if constexpr (Container<T> || Dictionary<T>) {
    visit(tree.size());
    for (auto&& item : tree) each(item);
  } else if constexpr (TupleLike<T>) {
    std::apply(each, tree);
  } else if constexpr (field_count<T>() > 0) {
    with_fields<field_count<T>()>(tree, each);
  } else {
    visit(static_cast<bool>(tree));  // An item of `std::vector<bool>`.
  }
}

template <class Tree>
void add_leaves(const Tree& tree, Leaves& leaves) {
  for_each_leaf(tree, [&](const auto& leaf) { leaves.add(leaf); });
}

/// Replaces the tree's tensors and floats, in the order of `Leaves`. `next_float` takes the old
/// one.
template <class Tree, class NextTensor, class NextFloat>
void replace_leaves(Tree& tree, const NextTensor& next_tensor, const NextFloat& next_float) {
  for_each_leaf(tree, [&]<class Part>(Part&& leaf) {
    if constexpr (std::same_as<Part, Tensor&>) {
      if (leaf.defined()) leaf = next_tensor();
    } else if constexpr (std::same_as<Part, Scalar&>) {
      if (leaf.dtype() == float32) leaf = next_float(leaf);
    } else if constexpr (std::derived_from<std::remove_reference_t<Part>, nn::Module>) {
      leaf.set_leaves(next_tensor);
    }
  });
}

/// A tensor that holds no memory, to mark the place of another.
Tensor vacant_tensor();

}  // namespace detail
}  // namespace plait
#pragma GCC visibility pop
