// Horizontal fusion: independent maps with one program become one `MapEach`, as in the multi-tensor
// kernels of optimizers.

#include <utility>

#include "compile/passes/passes.hpp"
#include "primitives/map_each.hpp"

namespace plait::detail::compiler {
namespace {

bool can_batch(const Step& step) {
  const auto* map = step.as<Map>();
  const auto is_contiguous = [](const BufferView& view) { return view.is_contiguous(); };
  return map != nullptr && !step.inputs.empty() && !map->program->uses(Op::index) &&
         std::ranges::all_of(step.outputs, is_contiguous);
}

/// A run of independent maps, grouped by their programs.
class Batches {
 public:
  explicit Batches(const Schedule& schedule) : schedule_(schedule) {}

  bool conflict_with(const Step& step) const { return footprint_.conflicts_with(step); }

  void add(Step step) {
    footprint_.add(step);
    const Map& map = *step.as<Map>();
    const auto alike = std::ranges::find_if(batches_, [&](const std::vector<Step>& batch) {
      const Map& model = *batch[0].as<Map>();
      return model.program == map.program && model.scalars == map.scalars &&
             &schedule_.runtime_of(batch[0]) == &schedule_.runtime_of(step) &&
             batch.size() < MapEach::most_groups;
    });
    (alike == batches_.end() ? batches_.emplace_back() : *alike).push_back(std::move(step));
  }

  void move_to(std::vector<Step>& steps) {
    for (std::vector<Step>& batch : std::exchange(batches_, {})) {
      Step& all = steps.emplace_back(std::move(batch[0]));
      if (batch.size() > 1) all.primitive = std::make_shared<MapEach>(*all.as<Map>());
      for (const Step& step : std::span(batch).subspan(1)) {
        all.inputs.insert(all.inputs.end(), step.inputs.begin(), step.inputs.end());
        all.outputs.insert(all.outputs.end(), step.outputs.begin(), step.outputs.end());
      }
    }
    footprint_ = {};
  }

 private:
  const Schedule& schedule_;
  Footprint footprint_;
  std::vector<std::vector<Step>> batches_;
};

}  // namespace

void batch_maps(Schedule& schedule) {
  std::vector<Step> steps;
  Batches batches(schedule);
  for (Step& step : schedule.steps) {
    const bool joins = can_batch(step);
    if (!joins || batches.conflict_with(step)) batches.move_to(steps);
    joins ? batches.add(std::move(step)) : steps.push_back(std::move(step));
  }
  batches.move_to(steps);
  schedule.steps = std::move(steps);
}

}  // namespace plait::detail::compiler
