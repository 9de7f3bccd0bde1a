#pragma once

// A number, or a sequence or matrix of numbers, as a `NestedList`.

#include "binding.hpp"
#include "plait/creation.hpp"

namespace plait::python {

using Numbers = std::variant<Scalar, std::vector<Scalar>, std::vector<std::vector<Scalar>>>;

/// Throws `ValueError`, naming `function`, if the rows differ in length.
inline NestedList nested(const Numbers& given, const std::string& function) {
  if (const auto* number = std::get_if<0>(&given)) return {Shape(), {*number}};
  if (const auto* list = std::get_if<1>(&given)) return {Shape{std::ssize(*list)}, *list};
  const auto& rows = std::get<2>(given);
  std::vector<Scalar> numbers;
  for (const auto& row : rows) {
    if (row.size() != rows[0].size()) throw ValueError(function + ": the rows differ in length");
    numbers.insert(numbers.end(), row.begin(), row.end());
  }
  return {Shape{std::ssize(rows), std::ssize(rows[0])}, numbers};
}

}  // namespace plait::python
