#include "primitives/map_each.hpp"

#include <algorithm>

#include "primitives/backend.hpp"

namespace plait::detail {

void MapEach::infer(Arrays inputs, std::size_t which, Array& output) const {
  const std::size_t arity = program->inputs.size();
  Shape shape;
  for (const Array* input : inputs.subspan(which / program->outputs.size() * arity, arity)) {
    if (input->rank() > 0) broadcast_with(shape, input->shape, function());
  }
  output.shape = shape;
  output.dtype = program->outputs[which % program->outputs.size()].dtype;
}

void MapEach::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.map_each(*this, inputs, outputs);
}

std::vector<MapEach::Group> MapEach::groups(Arrays inputs, Arrays outputs) const {
  const std::size_t arity = program->inputs.size();
  const std::size_t results = program->outputs.size();
  std::vector<Group> found;
  for (std::size_t i = 0; i < outputs.size() / results; ++i) {
    const Group group{inputs.subspan(i * arity, arity), outputs.subspan(i * results, results)};
    if (group.count() > 0) found.push_back(group);
  }
  return found;
}

MapEach::Split MapEach::split(Arrays inputs, Arrays outputs) const {
  const std::vector<Group> all = groups(inputs, outputs);
  Split result{Loop::Offsets(program->inputs.size() + program->outputs.size(), 1), {}, {}};
  for (std::size_t i = 0; i < program->inputs.size(); ++i) {
    const auto has_one = [&](const Group& group) { return group.inputs[i]->count() == 1; };
    if (std::ranges::all_of(all, has_one)) result.strides[i] = 0;
  }
  for (const Group& group : all) {
    const auto spans_group = [&](const Array* array) {
      return array->count() == group.count() && array->is_contiguous();
    };
    bool is_flat = std::ranges::all_of(group.outputs, spans_group);
    for (std::size_t i = 0; i < group.inputs.size(); ++i) {
      is_flat = is_flat && (result.strides[i] == 0 || spans_group(group.inputs[i]));
    }
    (is_flat ? result.flat : result.others).push_back(group);
  }
  return result;
}

void MapEach::run_alone(Backend& backend, const Group& group) const {
  Map map(function(), *program, group.outputs[0]->shape);
  map.scalars = scalars;
  backend.map(map, group.inputs, group.outputs);
}

void Backend::map_each(const MapEach& map, Arrays inputs, Arrays outputs) {
  for (const MapEach::Group& group : map.groups(inputs, outputs)) map.run_alone(*this, group);
}

}  // namespace plait::detail
