#include "ops/kit/map_batch.hpp"

#include <algorithm>

#include "primitives/map_each.hpp"

namespace plait::detail {
namespace {

/// A byte: its address or, while tracing, its placeholder and the offset in that.
using Position = std::pair<const Storage*, std::uintptr_t>;

/// The bytes that an operand of a call lies between.
struct Reach {
  Position begin;
  Position end;
  std::size_t call;
};

Reach reach_of(const Tensor& x, std::size_t call) {
  const Array& array = array_of(x);
  const Storage* placeholder = array.storage->is_placeholder() ? array.storage.get() : nullptr;
  const auto base = reinterpret_cast<std::uintptr_t>(array.storage->memory());
  const auto [first, last] = array.extent();
  const int size = array.dtype.itemsize();
  return {{placeholder, base + first * size}, {placeholder, base + (last + 1) * size}, call};
}

}  // namespace

void MapBatch::add(const MapCall& call, std::span<const Tensor> destinations) {
  if (element_count(call.map.shape) == 0) return;
  Tensors inputs;
  inputs.reserve(call.inputs.size());
  for (const Tensor* input : call.inputs) inputs.push_back(*input);
  calls_.push_back({call.map, std::move(inputs), {destinations.begin(), destinations.end()}});
}

void MapBatch::run() const {
  if (has_conflicts()) {
    for (const Call& call : calls_)
      dispatch_into(call.map, inputs_of(call.inputs), call.destinations);
    return;
  }
  std::vector<const Call*> waiting;
  waiting.reserve(calls_.size());
  for (const Call& call : calls_) waiting.push_back(&call);
  for (auto next = waiting.begin(); next != waiting.end();) {
    const Call& model = **next;
    const auto unlike = std::stable_partition(next, waiting.end(), [&](const Call* call) {
      return call->map.program == model.map.program && call->map.scalars == model.map.scalars &&
             call->inputs[0].device() == model.inputs[0].device();
    });
    while (next != unlike) {
      const auto end = next + std::min<std::ptrdiff_t>(unlike - next, MapEach::most_groups);
      run_together({next, end});
      next = end;
    }
  }
}

bool MapBatch::has_conflicts() const {
  std::vector<Reach> written;
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    for (const Tensor& x : calls_[i].destinations) written.push_back(reach_of(x, i));
  }
  std::ranges::sort(written, {}, &Reach::begin);
  const auto overlap = [](const Reach& a, const Reach& b) { return b.begin < a.end; };
  if (std::ranges::adjacent_find(written, overlap) != written.end()) return true;

  for (std::size_t i = 0; i < calls_.size(); ++i) {
    for (const Tensor& x : calls_[i].inputs) {
      const Reach read = reach_of(x, i);
      auto met = std::ranges::upper_bound(written, read.begin, {}, &Reach::end);
      for (; met != written.end() && met->begin < read.end; ++met) {
        if (met->call != i) return true;
      }
    }
  }
  return false;
}

void MapBatch::run_together(std::span<const Call* const> calls) {
  Inputs inputs;
  Tensors destinations;
  for (const Call* call : calls) {
    for (const Tensor& input : call->inputs) inputs.push_back(&input);
    destinations.insert(destinations.end(), call->destinations.begin(), call->destinations.end());
  }
  dispatch_into(MapEach(calls[0]->map), inputs, destinations);
}

}  // namespace plait::detail
