#include <map>

#include "compile/passes/passes.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/matmul.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::compiler {
namespace {

/// Numbers that two steps share only if they compute the same.
class Fingerprint {
 public:
  /// False for a primitive whose parameters it does not know.
  bool add_primitive(const Step& step) {
    if (const auto* map = step.as<Map>()) {
      add(0, *map);
    } else if (const auto* reduce = step.as<Reduce>()) {
      add(1, reduce->prologue, reduce->combine);
      for (std::size_t axis = 0; axis < reduce->prologue.shape.size(); ++axis)
        add(reduce->axes.contains(axis));
    } else if (const auto* rows = step.as<RowMap>()) {
      add(2, rows->rows, rows->shape, rows->axis, rows->scalars);
    } else if (const auto* plain = step.as<Matmul>()) {
      add(3, plain->allows_tf32);
    } else if (const auto* product = step.as<FusedMatmul>()) {
      add(4, product->form, product->epilogue, product->allows_tf32, product->accumulates_fast);
    }
    return !words.empty();
  }

  template <class... Parts>
  void add(const Parts&... parts) {
    (add_one(parts), ...);
  }

  std::vector<std::int64_t> words;

 private:
  template <class T>
  void add_one(const T& part) {
    if constexpr (std::is_pointer_v<T>) {
      words.push_back(reinterpret_cast<std::intptr_t>(part));
    } else if constexpr (std::ranges::range<T>) {
      words.push_back(std::ssize(part));
      words.insert(words.end(), part.begin(), part.end());
    } else {
      words.push_back(static_cast<std::int64_t>(part));
    }
  }
  void add_one(const Map& map) { add(map.program, map.shape, map.scalars); }
  void add_one(const Place& place) {
    add(place.shape, place.strides, place.offset, place.dtype.id());
  }
};

}  // namespace

void drop_repeated_work(Schedule& schedule) {
  const std::vector<Uses> uses = schedule.uses();
  const auto is_written_once = [&](const Place& output) {
    return schedule.buffers[output.buffer].is_own() && uses[output.buffer].writes == 1;
  };
  const auto is_temporary = [&](const Place& output) {
    return schedule.buffers[output.buffer].role == Buffer::Role::temporary;
  };
  Dims twin = iota(std::ssize(uses));
  std::vector<int> writes_so_far(uses.size(), 0);
  std::map<std::vector<std::int64_t>, Places> computed;
  std::vector<Step> kept;
  for (Step& step : schedule.steps) {
    for (Place& input : step.inputs) input.buffer = static_cast<int>(twin[input.buffer]);
    Fingerprint print;
    if (!step.is_recomputed && std::ranges::all_of(step.outputs, is_written_once) &&
        print.add_primitive(step)) {
      print.add(&schedule.runtime_of(step));
      for (const Place& input : step.inputs)
        print.add(input, input.buffer, writes_so_far[input.buffer]);
      for (const Place& output : step.outputs)
        print.add(output, schedule.buffers[output.buffer].bytes);
      const auto [earlier, is_new] = computed.try_emplace(std::move(print.words), step.outputs);
      if (!is_new && std::ranges::all_of(step.outputs, is_temporary)) {
        for (std::size_t i = 0; i < step.outputs.size(); ++i)
          twin[step.outputs[i].buffer] = earlier->second[i].buffer;
        continue;
      }
    }
    for (const Place& output : step.outputs) ++writes_so_far[output.buffer];
    kept.push_back(std::move(step));
  }
  schedule.steps = std::move(kept);
}

}  // namespace plait::detail::compiler
