#pragma once

#include <bit>
#include <initializer_list>

#include "core/array.hpp"

namespace plait::detail {

/// Which of a primitive's operands one call has, where some are optional. `Name` enumerates them
/// all, and the call's first inputs are those that it has, in that order.
template <class Name>
class OperandSet {
 public:
  OperandSet(std::initializer_list<Name> names) {
    for (const Name name : names) add(name);
  }

  void add(Name name) { bits_ |= bit(name); }
  bool has(Name name) const { return (bits_ & bit(name)) != 0; }
  std::size_t size() const { return std::popcount(bits_); }
  /// The operand's position among the inputs, or where it would be inserted.
  std::size_t index(Name name) const { return std::popcount(bits_ & (bit(name) - 1)); }
  /// The operand, or null if the call lacks it or `inputs` end before it.
  const Array* find(Name name, Arrays inputs) const {
    return has(name) && index(name) < inputs.size() ? inputs[index(name)] : nullptr;
  }

  bool operator==(const OperandSet&) const = default;

 private:
  static std::uint32_t bit(Name name) { return std::uint32_t{1} << static_cast<int>(name); }

  std::uint32_t bits_ = 0;
};

}  // namespace plait::detail
