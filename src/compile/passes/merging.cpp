// Launch merging. A small step moves up to an earlier one, with which it then shares a launch:
// beside it if they are independent, and otherwise after it, in a chain that one block runs.

#include <ranges>
#include <utility>

#include "compile/passes/passes.hpp"
#include "primitives/indexing.hpp"
#include "primitives/merged.hpp"
#include "primitives/row_map.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::compiler {
namespace {

/// How many launches a step may move up.
constexpr int merging_reach = 16;
/// Beside more elements than this, a launch costs little.
constexpr std::int64_t most_merged_elements = 1 << 17;
/// One block goes through so many elements, and so many instructions, in less than a launch's time.
constexpr std::int64_t most_chained_elements = 1 << 12, most_chained_instructions = 1 << 18;
/// Larger sorts and row maps may take several launches and workspaces.
constexpr std::int64_t most_merged_sorted = 1 << 9, most_merged_in_rows = 1 << 15;
/// The parts of so few totals are combined by one block.
constexpr std::int64_t most_merged_totals = 64;

/// Which places in a merged launch suit a step.
enum class Fit : std::uint8_t {
  none,
  /// A large reduction, whose second launch is small: others may join that.
  first,
  /// A chain by itself.
  alone,
  any,
};

Fit fit_of(const Shape& shape, const Program* program = nullptr) {
  const std::int64_t count = element_count(shape);
  if (count == 0 || count > most_merged_elements) return Fit::none;
  const std::int64_t length = program != nullptr ? std::ssize(program->instructions) : 1;
  return count <= most_chained_elements && count * length <= most_chained_instructions ? Fit::any
                                                                                       : Fit::alone;
}

Fit fit_of(const Step& step) {
  if (const auto* map = step.as<Map>()) return fit_of(map->shape, map->program);
  if (const auto* gather = step.as<Gather>()) return fit_of(gather->selection.shape);
  if (const auto* scatter = step.as<Scatter>())
    return step.inputs[0] == step.outputs[0] ? fit_of(scatter->selection.shape) : Fit::none;
  if (step.as<Sort>() != nullptr)
    return step.inputs[0].count() <= most_merged_sorted ? Fit::any : Fit::none;
  if (const auto* rows = step.as<RowMap>()) {
    const bool is_one_launch = rows->is_along_last_axis() && !rows->rows->has_column_sums() &&
                               element_count(rows->shape) <= most_merged_in_rows;
    return is_one_launch ? fit_of(rows->shape, rows->rows->program) : Fit::none;
  }
  const auto* reduce = step.as<Reduce>();
  if (reduce == nullptr) return Fit::none;
  if (fit_of(reduce->prologue.shape, reduce->prologue.program) == Fit::any) return Fit::any;
  return step.outputs[0].count() <= most_merged_totals ? Fit::first : Fit::none;
}

bool must_keep_order(const Step& a, const Step& b) {
  bool must = false;
  for_each_view(a, [&](const BufferView& one, bool writes_one) {
    for_each_view(b, [&](const BufferView& other, bool writes_other) {
      must = must || ((writes_one || writes_other) && may_overlap(one, other));
    });
  });
  return must;
}

/// The steps of one launch.
class MergedSteps {
 public:
  MergedSteps(Step step, Fit fit) { members_.push_back({std::move(step), fit, 0}); }

  const Step& first() const { return members_[0].step; }
  bool has_room() const {
    return members_[0].fit != Fit::none && members_.size() < Merged::most_parts;
  }

  /// For each chain, whether the step must run after it.
  Flags chains_before(const Step& step) const {
    Flags chains(members_.size(), false);
    for (const Member& member : members_) {
      if (must_keep_order(member.step, step)) chains[member.chain] = true;
    }
    return chains;
  }

  bool can_extend(const Flags& chains) const {
    return has_room() && std::ranges::none_of(members_, [&](const Member& member) {
             return chains[member.chain] && member.fit == Fit::alone;
           });
  }

  /// Joins those chains, if any, into one that ends with the step.
  void add(Step step, Fit fit, const Flags& chains) {
    const auto first = static_cast<std::size_t>(std::ranges::find(chains, true) - chains.begin());
    const std::size_t chain = first < chains.size() ? first : members_.size();
    for (Member& member : members_) {
      if (first < chains.size() && chains[member.chain]) member.chain = chain;
    }
    members_.push_back({std::move(step), fit, chain});
  }

  Step to_step() && {
    if (members_.size() == 1) return std::move(members_[0].step);
    std::ranges::stable_sort(members_, {}, &Member::chain);
    Step all{
        .primitive = nullptr, .inputs{}, .outputs{}, .functions{}, .is_direct = first().is_direct};
    std::vector<Merged::Part> parts;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      const Step& step = members_[i].step;
      parts.push_back({step.primitive, step.inputs.size(), step.outputs.size(),
                       i > 0 && members_[i - 1].chain == members_[i].chain, name_of(step)});
      all.inputs.insert(all.inputs.end(), step.inputs.begin(), step.inputs.end());
      all.outputs.insert(all.outputs.end(), step.outputs.begin(), step.outputs.end());
      for (const char* function : step.functions) all.add_function(function);
    }
    all.primitive = std::make_shared<Merged>(std::move(parts));
    return all;
  }

 private:
  struct Member {
    Step step;
    Fit fit;
    /// The position of its chain's first member.
    std::size_t chain;
  };

  std::vector<Member> members_;
};

/// Returns false if the step needs a launch of its own. A place beside others is free, and so is
/// preferred to one in a chain.
bool join_a_launch(const Schedule& schedule, std::vector<MergedSteps>& launches, Step& step,
                   Fit fit) {
  MergedSteps* beside = nullptr;
  for (MergedSteps& launch : launches | std::views::reverse | std::views::take(merging_reach)) {
    const Step& other = launch.first();
    if (other.primitive->has_effects() || other.is_direct != step.is_direct ||
        &schedule.runtime_of(other) != &schedule.runtime_of(step)) {
      break;
    }
    const Flags chains = launch.chains_before(step);
    if (std::ranges::count(chains, true) == 0) {
      if (launch.has_room()) beside = &launch;
      continue;
    }
    if (beside != nullptr || fit != Fit::any || !launch.can_extend(chains)) break;
    launch.add(std::move(step), fit, chains);
    return true;
  }
  if (beside != nullptr) beside->add(std::move(step), fit, {});
  return beside != nullptr;
}

}  // namespace

void merge_launches(Schedule& schedule) {
  const auto can_merge = [&](const Step& step) {
    return dynamic_cast<MergingBackend*>(&schedule.runtime_of(step)) != nullptr;
  };
  if (std::ranges::none_of(schedule.steps, can_merge)) return;
  std::vector<MergedSteps> launches;
  for (Step& step : std::exchange(schedule.steps, {})) {
    const Fit fit = can_merge(step) ? fit_of(step) : Fit::none;
    if (fit < Fit::alone || !join_a_launch(schedule, launches, step, fit))
      launches.emplace_back(std::move(step), fit);
  }
  for (MergedSteps& launch : launches) schedule.steps.push_back(std::move(launch).to_step());
}

}  // namespace plait::detail::compiler
