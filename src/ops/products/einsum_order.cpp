#include "ops/products/einsum_order.hpp"

#include <bit>
#include <map>
#include <tuple>

namespace plait::detail {
namespace {

/// The exhaustive search takes 3^n steps.
constexpr std::size_t most_operands_searched = 8;

class Planner {
 public:
  Planner(const std::vector<LabelSet>& operands, const LabelSet& output, const LabelSizes& sizes)
      : operands_(operands), output_(output), sizes_(sizes) {
    for (int label = 0; label < label_count; ++label) {
      if (sizes[label] != 1) sized_labels_.push_back(label);
    }
  }

  /// Finds the cheapest way to multiply out each subset of the operands from those of its parts.
  std::vector<ContractionStep> cheapest() {
    const unsigned all = (1U << operands_.size()) - 1;
    std::vector<Subset> subsets(all + 1);
    for (unsigned set = 1; set <= all; ++set) {
      Subset& subset = subsets[set];
      subset.kept = labels_of(set) & (output_ | labels_of(all ^ set));
      for (unsigned left = (set - 1) & set; left > (set ^ left); left = (left - 1) & set) {
        const Subset& a = subsets[left];
        const Subset& b = subsets[set ^ left];
        const double cost = a.cost + b.cost + volume(a.kept | b.kept);
        if (subset.part != 0 && cost >= subset.cost) continue;
        subset.cost = cost;
        subset.part = left;
      }
    }
    emit(subsets, all);
    return steps_;
  }

  /// Takes the pair whose product frees the most memory, and outer products last.
  std::vector<ContractionStep> greedy() {
    std::map<std::size_t, LabelSet> factors;
    for (const LabelSet& labels : operands_) factors.emplace(factors.size(), labels);
    while (factors.size() > 1) {
      const ContractionStep step = best_pair(factors);
      factors.erase(step.left);
      factors.erase(step.right);
      factors.emplace(add(step), step.kept);
    }
    return steps_;
  }

 private:
  struct Subset {
    LabelSet kept;
    double cost = 0;
    /// One of the two subsets that it is best split into, or 0 for a single operand.
    unsigned part = 0;
  };

  double volume(const LabelSet& labels) const {
    double count = 1;
    for (const std::int64_t label : sized_labels_) {
      if (labels[label]) count *= static_cast<double>(sizes_[label]);
    }
    return count;
  }

  LabelSet labels_of(unsigned set) const {
    LabelSet labels;
    for (; set != 0; set &= set - 1) labels |= operands_[std::countr_zero(set)];
    return labels;
  }

  /// Appends a step, and returns the number of its result.
  std::size_t add(const ContractionStep& step) {
    steps_.push_back(step);
    return operands_.size() + steps_.size() - 1;
  }

  std::size_t emit(const std::vector<Subset>& subsets, unsigned set) {
    const Subset& subset = subsets[set];
    if (subset.part == 0) return std::countr_zero(set);
    return add({emit(subsets, set ^ subset.part), emit(subsets, subset.part), subset.kept});
  }

  ContractionStep best_pair(const std::map<std::size_t, LabelSet>& factors) const {
    // The labels with at least one, two and three uses, the output's among them.
    LabelSet once = output_;
    LabelSet twice;
    LabelSet thrice;
    for (const auto& [number, labels] : factors) {
      thrice |= twice & labels;
      twice |= once & labels;
      once |= labels;
    }
    ContractionStep best{};
    std::optional<std::tuple<bool, double, double>> lowest;
    for (auto first = factors.begin(); first != factors.end(); ++first) {
      for (auto second = std::next(first); second != factors.end(); ++second) {
        const LabelSet& a = first->second;
        const LabelSet& b = second->second;
        const LabelSet kept = (a ^ b) | (a & b & thrice);
        const std::tuple score((a & b).none(), volume(kept) - volume(a) - volume(b), volume(a | b));
        if (lowest && score >= *lowest) continue;
        lowest = score;
        best = {first->first, second->first, kept};
      }
    }
    return best;
  }

  const std::vector<LabelSet>& operands_;
  const LabelSet& output_;
  const LabelSizes& sizes_;
  Dims sized_labels_;
  std::vector<ContractionStep> steps_;
};

}  // namespace

std::vector<ContractionStep> contraction_order(const std::vector<LabelSet>& operands,
                                               const LabelSet& output, const LabelSizes& sizes) {
  Planner planner(operands, output, sizes);
  return operands.size() <= most_operands_searched ? planner.cheapest() : planner.greedy();
}

}  // namespace plait::detail
