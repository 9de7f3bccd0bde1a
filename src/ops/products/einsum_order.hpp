#pragma once

#include <bitset>

#include "ops/products/einsum_subscripts.hpp"

namespace plait::detail {

using LabelSet = std::bitset<label_count>;

/// One product of two factors, which are numbered as the operands and then as the steps' results.
struct ContractionStep {
  std::size_t left;
  std::size_t right;
  /// The labels that are not summed over.
  LabelSet kept;
};

/// The order of products that needs the fewest multiplications, or for many operands a greedy one.
/// Each label of an operand must also be in another one or in the output.
std::vector<ContractionStep> contraction_order(const std::vector<LabelSet>& operands,
                                               const LabelSet& output, const LabelSizes& sizes);

}  // namespace plait::detail
