#include "primitives/movement.hpp"

#include <vector>

#include "primitives/backend.hpp"
#include "primitives/map_each.hpp"

namespace plait::detail {
namespace {

Array region_of(const Array& contiguous, Layout region) {
  region.offset += contiguous.offset;
  return contiguous.with_layout(region);
}

}  // namespace

void View::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = region.shape;
  output.dtype = inputs[0]->dtype;
}

void View::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  const Array& input = *inputs[0];
  const Array whole =
      input.is_contiguous() ? input : backend.copy_as(input, input.dtype, function());
  backend.copy(region_of(whole, region), *outputs[0], function());
}

void Overwrite::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = inputs[0]->shape;
  output.dtype = inputs[0]->dtype;
}

void Overwrite::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  if (region.count() < outputs[0]->count()) backend.copy(*inputs[0], *outputs[0], function());
  backend.copy(*inputs[1], region_of(*outputs[0], region), function());
}

void Concat::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = inputs[0]->shape;
  output.dtype = inputs[0]->dtype;
  for (const Array* input : inputs.subspan(1)) {
    Shape expected = inputs[0]->shape;
    if (input->rank() == inputs[0]->rank()) expected[axis] = input->shape[axis];
    if (input->shape != expected) {
      fail<ValueError>(function(), "the shapes ", inputs[0]->shape, " and ", input->shape,
                       " differ outside axis ", axis);
    }
    output.shape[axis] += input->shape[axis];
  }
}

void Concat::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  const Array& output = *outputs[0];
  // Many parts share a GPU's launches.
  const bool is_batched = inputs.size() > 4 && !backend.is_host();
  std::vector<Array> parts;
  std::int64_t start = 0;
  for (const Array* input : inputs) {
    Array part = output.with_layout(output.sliced(axis, start, input->shape[axis]));
    start += input->shape[axis];
    is_batched ? parts.push_back(std::move(part)) : backend.copy(*input, part, function());
  }
  if (!is_batched) return;
  std::vector<const Array*> targets(parts.size());
  std::ranges::transform(parts, targets.begin(), [](const Array& part) { return &part; });
  const Map copy(function(), cast_program(output.dtype, output.dtype), output.shape);
  backend.map_each(MapEach(copy), inputs, targets);
}

void Transfer::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = inputs[0]->shape;
  output.dtype = inputs[0]->dtype;
}

void Transfer::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  const Array& input = *inputs[0];
  if (input.runtime().is_host() && non_blocking) {
    return backend.upload_without_waiting(input.data(), outputs[0]->storage->memory(),
                                          outputs[0]->byte_offset(), input.byte_count());
  }
  if (input.runtime().is_host()) return upload(input.data(), *outputs[0]);
  if (backend.is_host()) return download(input, outputs[0]->data());
  std::vector<std::byte> staged(input.byte_count());
  download(input, staged.data());
  upload(staged.data(), *outputs[0]);
}

void download(const Array& source, void* destination) {
  Runtime& runtime = source.runtime();
  if (source.count() > 0) {
    runtime.download(source.storage->memory(), source.byte_offset(), source.byte_count(),
                     destination);
  }
  runtime.raise_deferred_error();
}

void upload(const void* source, const Array& destination) {
  if (destination.count() == 0) return;
  destination.runtime().upload(source, destination.storage->memory(), destination.byte_offset(),
                               destination.byte_count());
}

}  // namespace plait::detail
