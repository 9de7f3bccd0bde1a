#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "plait/shape.hpp"

namespace plait::detail {

/// A label is a letter's ASCII code or, for the axes of an ellipsis, a number below `max_rank`.
inline constexpr int label_count = 128;
/// The size of each label's axes, after broadcasting.
using LabelSizes = std::array<std::int64_t, label_count>;

/// The subscripts of `einsum`, with a label for every axis.
struct Subscripts {
  std::vector<Dims> inputs;
  Dims output;
  LabelSizes sizes;
};

/// Throws `ValueError` if the text is malformed or does not fit operands of these shapes.
Subscripts parse_subscripts(std::string_view text, const std::vector<Shape>& shapes);

}  // namespace plait::detail
