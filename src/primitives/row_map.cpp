#include "primitives/row_map.hpp"

#include <cstdlib>

#include "ir/row_stages.hpp"
#include "primitives/backend.hpp"
#include "primitives/reduce.hpp"

namespace plait::detail {
namespace {

/// Fewer elements than this are in cache, in whatever order they are read.
constexpr std::int64_t least_reordered = 1 << 16;
/// A longer step uses little of each cache line.
constexpr std::int64_t longest_row_step = 4;

/// Whether a large input is transposed, which `map` and `reduce` read in a better order.
bool has_scattered_rows(const RowMap& map, Arrays inputs) {
  return std::ranges::any_of(inputs, [&](const Array* input) {
    return input->count() >= least_reordered && input->rank() > 1 &&
           input->shape.back() == map.width() && std::abs(input->strides.back()) > longest_row_step;
  });
}

}  // namespace

Shape RowMap::shape_of(Extent extent) const {
  Shape result = extent == Extent::column ? Shape(shape.size(), 1) : shape;
  result[axis] = extent == Extent::row ? 1 : width();
  return result;
}

void RowMap::infer(Arrays /*inputs*/, std::size_t which, Array& output) const {
  output.shape = shape_of(rows->outputs[which]);
  output.dtype = rows->program->outputs[which].dtype;
}

void RowMap::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  if (element_count(shape) == 0 || (is_along_last_axis() && has_scattered_rows(*this, inputs) &&
                                    !backend.supports(*this, inputs))) {
    backend.Backend::map_rows(*this, inputs, outputs);
  } else {
    backend.map_rows(*this, inputs, outputs);
  }
}

RowMap::Loops RowMap::loops(Arrays inputs, Arrays outputs) const {
  const Loop whole = Map(function(), *rows->program, shape).loop(inputs, outputs, false);
  AxisSet along;
  along.insert(axis);
  Loops result{whole.restricted(along, false), whole.restricted(along, true)};
  result.rows.merge_axes();
  return result;
}

void Backend::map_rows(const RowMap& map, Arrays inputs, Arrays outputs) {
  using Use = RowStages::Use;
  const RowStages& split = RowStages::of(*map.rows, RowStages::Style::separate);
  std::vector<Array> slots;
  for (const Arrays arrays : {inputs, outputs}) {
    for (const Array* array : arrays) slots.push_back(*array);
  }
  for (const auto& [dtype, extent] : split.temporaries) {
    slots.push_back(Array::allocate(*this, map.shape_of(extent), dtype, map.function()));
  }
  for (const auto& [is_per_row, program, sources, results] : split.stages) {
    Map stage(map.function(), *program, map.shape_of(is_per_row ? Extent::row : Extent::element));
    stage.scalars = map.scalars;
    SmallVector<const Array*, 8> from;
    SmallVector<const Array*, 8> to;
    for (const int slot : sources) from.push_back(&slots[slot]);
    for (const RowStages::Result& result : results) to.push_back(&slots[result.slot]);
    if (to[0]->count() == 0) continue;
    const Use use = results[0].use;
    if (use == Use::store) {
      stage.run(*this, from, to);
      continue;
    }
    AxisSet axes;
    for (int axis = 0; axis < std::ssize(map.shape); ++axis) {
      if ((axis == map.axis) != (use == Use::column_sum)) axes.insert(axis);
    }
    const Combine combine = use == Use::row_max ? Combine::maximum : Combine::add;
    Reduce(stage, combine, axes, true, to[0]->dtype).run(*this, from, to);
  }
}

}  // namespace plait::detail
