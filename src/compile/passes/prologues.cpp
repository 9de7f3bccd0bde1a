// Joins a product of single rows with the map or row map that makes those rows.

#include "compile/passes/fusion_group.hpp"
#include "compile/passes/passes.hpp"
#include "primitives/backend.hpp"
#include "primitives/experts.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/matmul.hpp"
#include "primitives/prologue.hpp"

namespace plait::detail::compiler {
namespace {

/// How many steps back the rows' producer is looked for.
constexpr std::ptrdiff_t prologue_reach = 8;
/// With more rows than this, experts share their matrices in a GEMM.
constexpr std::int64_t most_routed_rows = 8;

/// Whether the step is a product that a GEMV would run.
bool multiplies_single_rows(const Step& step) {
  const auto* experts = step.as<ExpertMatmul>();
  const auto* fused = step.as<FusedMatmul>();
  if (experts == nullptr && step.as<Matmul>() == nullptr &&
      (fused == nullptr || fused->operands().size() != 2))
    return false;
  const BufferView& result = step.outputs[0];
  if (result.count() == 0 || step.inputs[0].count() == 0) return false;
  return result.count() / result.shape.back() <= (experts != nullptr ? most_routed_rows : 1);
}

/// Whether x has every row of the contiguous `made`, and nothing else.
bool is_rows_of(BufferView x, const BufferView& made) {
  if (x.dtype != made.dtype || x.shape.back() != made.shape.back()) return false;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.strides[axis] == 0) x.shape[axis] = 1;
  }
  return x.offset == 0 && x.count() == made.count() && x.is_contiguous();
}

/// The step as a row map along its last axis, if it can be one.
std::optional<Step> as_row_map(const Step& step) {
  std::optional<FusionGroup> group = FusionGroup::of(step);
  if (!group || (group->kind != FusionGroup::Kind::map && group->kind != FusionGroup::Kind::rows))
    return std::nullopt;
  group->kind = FusionGroup::Kind::rows;
  return group->to_step();
}

/// Blocks run the prologue at different times, so none may read what another writes.
bool are_independent(const Step& rows, const Step& product) {
  const auto overlaps = [](const BufferView& view, std::span<const BufferView> others) {
    return std::ranges::any_of(others,
                               [&](const BufferView& other) { return may_overlap(view, other); });
  };
  return std::ranges::none_of(rows.inputs,
                              [&](const BufferView& input) {
                                return overlaps(input, rows.outputs) ||
                                       overlaps(input, product.outputs);
                              }) &&
         std::ranges::none_of(rows.outputs, [&](const BufferView& output) {
           return overlaps(output, std::span(product.inputs).subspan(1)) ||
                  overlaps(output, product.outputs);
         });
}

std::optional<Step> with_prologue(const Step& producer, const Step& product) {
  const std::optional<Step> rows = as_row_map(producer);
  if (!rows || !are_independent(*rows, product)) return std::nullopt;
  const RowMap& map = *rows->as<RowMap>();
  const BufferView& x = product.inputs[0];
  const auto made = std::ranges::find(rows->outputs, x.buffer, &BufferView::buffer);
  if (made == rows->outputs.end() || map.rows->has_column_sums() ||
      element_count(map.shape) != made->count() || !is_rows_of(x, *made))
    return std::nullopt;

  Step step = product;
  step.primitive =
      std::make_shared<PrologueMatmul>(map, product.primitive, made - rows->outputs.begin(), x);
  step.inputs.erase(step.inputs.begin());
  std::ranges::copy(rows->inputs, std::back_inserter(step.inputs));
  std::ranges::copy(rows->outputs, std::back_inserter(step.outputs));
  step.functions.insert(step.functions.begin(), rows->functions.begin(), rows->functions.end());
  return step;
}

/// The step that writes x, if it can be delayed until the product at `at`, and otherwise -1.
std::ptrdiff_t movable_producer(const std::vector<Step>& steps, std::ptrdiff_t at) {
  const int x = steps[at].inputs[0].buffer;
  Footprint between;
  for (std::ptrdiff_t from = at - 1; from >= 0 && from >= at - prologue_reach; --from) {
    const Step& step = steps[from];
    if (step.primitive == nullptr) continue;
    if (step.primitive->has_effects()) break;
    if (std::ranges::count(step.outputs, x, &BufferView::buffer) > 0)
      return between.conflicts_with(step) ? -1 : from;
    between.add(step);
  }
  return -1;
}

}  // namespace

void fuse_prologues(Schedule& schedule) {
  std::vector<Step>& steps = schedule.steps;
  for (std::ptrdiff_t at = 0; at < std::ssize(steps); ++at) {
    if (!multiplies_single_rows(steps[at])) continue;
    const auto& backend = static_cast<const Backend&>(schedule.runtime_of(steps[at]));
    if (steps[at].inputs[0].shape.back() > backend.widest_prologue()) continue;
    const std::ptrdiff_t from = movable_producer(steps, at);
    std::optional<Step> both = from < 0 ? std::nullopt : with_prologue(steps[from], steps[at]);
    if (!both) continue;
    steps[at] = *std::move(both);
    steps[from] = {};
  }
  std::erase_if(steps, [](const Step& step) { return step.primitive == nullptr; });
}

}  // namespace plait::detail::compiler
