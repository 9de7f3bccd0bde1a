// Converts between steps and fusion groups.

#include "compile/passes/fusion_group.hpp"

#include "core/relayout.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/matmul.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::compiler {
namespace {

using Kind = FusionGroup::Kind;

/// How many of a step's inputs come before those of its program, as a product's factors do.
std::ptrdiff_t factor_count(const Step& step) {
  if (const auto* product = step.as<FusedMatmul>())
    return static_cast<std::ptrdiff_t>(product->operands().size());
  return step.as<Matmul>() != nullptr ? 2 : 0;
}

/// The view without the axes that it was broadcast along.
BufferView distinct(BufferView view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = 1;
  }
  return view;
}

/// Whether the output lies as a new array of this shape would.
bool is_fresh(const BufferView& output, const Shape& shape) {
  return output == output.with_layout(Layout::row_major(shape));
}

/// Whether the row kernels can run the program: whatever it reduces or spreads must vary.
bool suits_rows(const Code& code, const Extents& inputs) {
  const auto is_foreign = [](const Instruction& instruction) {
    return instruction.op == Op::index || instruction.dtype.is_complex();
  };
  if (std::ranges::any_of(code.instructions, is_foreign)) return false;
  const std::vector<Level> levels = levels_of(code, inputs);
  const auto is_neutral = [&](int value) { return levels[value].extent == Extent::neutral; };
  return std::ranges::none_of(code.outputs, is_neutral, &Code::Output::value) &&
         std::ranges::none_of(code.instructions, [&](const Instruction& instruction) {
           return reduces_row(instruction.op) && is_neutral(instruction.args[0]);
         });
}

std::shared_ptr<const Primitive> row_map_for(const FusionGroup& group, const Map& map,
                                             const Step& step) {
  Extents inputs;
  Extents outputs;
  Flags summed;
  for (const Port& input : group.inputs) inputs.push_back(input.extent);
  for (const Port& output : group.outputs) {
    outputs.push_back(output.extent);
    summed.push_back(output.extent == Extent::column);
  }
  if (group.shape.empty() || !suits_rows(*group.program, inputs)) return nullptr;
  auto rows =
      std::make_shared<RowMap>(map.function(), *RowProgram::of(*group.program, inputs, summed),
                               group.shape, static_cast<int>(group.shape.size()) - 1);
  rows->scalars = group.scalars;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_fresh(step.outputs[i], rows->shape_of(outputs[i]))) return nullptr;
  }
  return rows->rows->outputs == outputs ? rows : nullptr;
}

/// Whether the program only rounds its input and widens it again, which is better left undone.
bool only_narrows(const Program& program) {
  const auto converts = [](const Instruction& instruction) {
    return instruction.op == Op::input ||
           ((instruction.op == Op::cast || instruction.op == Op::convert) &&
            instruction.dtype.is_floating());
  };
  return program.inputs.size() == 1 && program.outputs.size() == 1 &&
         program.outputs[0].dtype == program.inputs[0] &&
         std::ranges::all_of(program.instructions, converts);
}

std::shared_ptr<const Primitive> product_for(const FusionGroup& group, const Map& map,
                                             const Step& step) {
  const auto fills = [&](const BufferView& output) { return is_fresh(output, group.shape); };
  if (group.inputs.empty() || group.inputs[0].view.buffer != FusionGroup::sums ||
      group.program->uses(Op::index) || !std::ranges::all_of(step.outputs, fills)) {
    return nullptr;
  }
  if (const auto* fused = group.origin.as<FusedMatmul>()) {
    auto product = std::make_shared<FusedMatmul>(*fused);
    product->epilogue = map;
    return product;
  }
  const Matmul& plain = *group.origin.as<Matmul>();
  const DType factors = step.inputs[0].dtype;
  const auto is_other_rounding = [&](const Instruction& instruction) {
    return instruction.dtype != factors && instruction.dtype != compute_type(factors);
  };
  if (only_narrows(*group.program) &&
      std::ranges::none_of(group.program->instructions, is_other_rounding))
    return std::make_shared<Matmul>(map.function(), compute_type(factors), plain.allows_tf32);
  auto product = std::make_shared<FusedMatmul>(FusedMatmul::Form::dense, map);
  product->allows_tf32 = plain.allows_tf32;
  return product;
}

}  // namespace

std::optional<FusionGroup> FusionGroup::of(const Step& step) {
  bool has_empty = false;
  for_each_view(step,
                [&](const BufferView& view, bool) { has_empty = has_empty || view.count() == 0; });
  const auto start = [&](Kind kind, const Map& map) {
    return FusionGroup{kind, map.program, map.scalars, map.shape, {}, {}, step};
  };
  std::optional<FusionGroup> group;
  const auto* rows = step.as<RowMap>();
  if (const auto* map = step.as<Map>()) {
    group = start(Kind::map, *map);
  } else if (const auto* reduce = step.as<Reduce>()) {
    group = start(Kind::reduce, reduce->prologue);
  } else if (rows != nullptr && rows->axis + 1 == std::ssize(rows->shape)) {
    group = FusionGroup{Kind::rows, rows->rows->program, rows->scalars, rows->shape, {}, {}, step};
  } else if (const auto* fused = step.as<FusedMatmul>()) {
    group = start(Kind::product, fused->epilogue);
  } else if (const auto* plain = step.as<Matmul>()) {
    const Program& store = cast_program(compute_type(plain->dtype), plain->dtype);
    group = start(Kind::product, Map(plain->function(), store, step.outputs[0].shape));
  }
  if (!group || has_empty || element_count(group->shape) == 0) return std::nullopt;

  const auto add = [&](std::vector<Port>& ports, const BufferView& view, const Extents* extents) {
    ports.push_back({view.with_layout(view.broadcast(group->shape)),
                     extents != nullptr ? (*extents)[ports.size()] : Extent::element});
  };
  if (group->kind == Kind::product)
    add(group->inputs, {Layout::row_major(group->shape), group->program->inputs[0], sums}, nullptr);
  for (const BufferView& input : std::span(step.inputs).subspan(factor_count(step)))
    add(group->inputs, input, rows != nullptr ? &rows->rows->inputs : nullptr);
  for (BufferView output : step.outputs) {
    if (const auto* reduce = step.as<Reduce>())
      output =
          output.with_layout(Layout::row_major(reduced_shape(group->shape, reduce->axes, true)));
    add(group->outputs, output, rows != nullptr ? &rows->rows->outputs : nullptr);
  }
  return group;
}

std::optional<Step> FusionGroup::to_step() const {
  Step step = origin;
  step.inputs.erase(step.inputs.begin() + factor_count(origin), step.inputs.end());
  for (const Port& input : inputs) {
    if (input.view.buffer != sums) step.inputs.push_back(distinct(input.view));
  }
  if (kind != Kind::reduce) {
    step.outputs.clear();
    for (const Port& output : outputs) step.outputs.push_back(distinct(output.view));
  }
  Map map(origin.primitive->function(), *program, shape);
  map.scalars = scalars;
  if (kind == Kind::map) {
    step.primitive = map.clone();
  } else if (kind == Kind::reduce) {
    auto reduce = std::make_shared<Reduce>(*origin.as<Reduce>());
    reduce->prologue = map;
    step.primitive = reduce;
  } else {
    step.primitive = (kind == Kind::rows ? row_map_for : product_for)(*this, map, step);
  }
  return step.primitive ? std::optional(step) : std::nullopt;
}

std::optional<FusionGroup> FusionGroup::moved(const BufferView& here,
                                              const BufferView& there) const {
  FusionGroup result = *this;
  result.shape = there.shape;
  for (auto* ports : {&result.inputs, &result.outputs}) {
    for (Port& port : *ports) {
      const std::optional<Layout> layout = relocated(there, here, port.view);
      if (!layout) return std::nullopt;
      port.view = port.view.with_layout(*layout);
    }
  }
  if (!program->uses(Op::index)) return result;
  const std::optional<Layout> indices = relocated(there, here, Layout::row_major(shape));
  return indices && is_fresh(there.with_layout(*indices), there.shape) ? std::optional(result)
                                                                       : std::nullopt;
}

}  // namespace plait::detail::compiler
