// Turns a user's score function into scalar code. The function is traced on single elements, and
// then only the elements that its result needs are spliced in. So `exp(slopes)[head]` costs one
// exponential, and `bias[head][key]` one read.

#include <algorithm>
#include <map>

#include "dispatch/dispatch.hpp"
#include "dispatch/trace.hpp"
#include "nn/score_writer.hpp"
#include "primitives/indexing.hpp"

namespace plait::detail {
namespace {

class ScoreInliner {
 public:
  ScoreInliner(ScoreWriter& writer, const Trace& trace) : writer_(writer) {
    if (!trace.host_reads().empty())
      fail<ValueError>(writer.function(), "score cannot draw random numbers; use dropout");
    for (const Trace::Entry& step : trace.steps()) {
      const bool is_supported =
          step.primitive->as<Map>() != nullptr || step.primitive->as<Gather>() != nullptr;
      if (!is_supported || step.writes_in_place) {
        fail<ValueError>(writer.function(), "score calls ", step.primitive->function(), ", which ",
                         is_supported ? "writes in place" : "is not element-wise",
                         "; call it outside the function");
      }
      for (std::size_t i = 0; i < step.outputs.size(); ++i)
        origins_[array_of(step.outputs[i]).storage.get()] = {step.outputs[i], &step, i, {}};
    }
  }

  void define(const Tensor& argument, const Value& value) {
    origins_[array_of(argument).storage.get()] = {argument, nullptr, 0, value};
  }

  /// The element of x at `indices`, which has an entry for each axis.
  Value element(const Tensor& x, const Values& indices) {
    const TensorImpl& impl = impl_of(x);
    std::vector<int> place;
    for (const Value& index : indices) place.push_back(index.id());
    Value& known = elements_[{&impl, std::move(place)}];
    if (known.defined()) return known;

    const auto found = origins_.find(impl.array.storage.get());
    if (found == origins_.end()) return known = writer_.look_up(x, indices);
    const Origin& origin = found->second;
    if (&impl == &impl_of(origin.tensor)) return known = computed(origin, indices);
    if (x.dtype() != origin.tensor.dtype())
      fail<ValueError>(writer_.function(), "score cannot view its values as another dtype");
    const Value value = element(origin.tensor, in_origin(impl.array, origin.tensor, indices));
    return known = impl.base.get() == &impl_of(origin.tensor) ? value : stop_gradient(value);
  }

  /// The indices into x of an element of a shape that x broadcasts to.
  Values broadcast_indices(const Tensor& x, const Values& indices) {
    Values own(x.ndim(), writer_.constant(0, int32));
    for (int back = 1; back <= x.ndim(); ++back) {
      if (x.shape(-back) != 1) own[own.size() - back] = indices[indices.size() - back];
    }
    return own;
  }

 private:
  /// Where a tensor of the trace comes from: an output of a step, or else an argument.
  struct Origin {
    Tensor tensor;
    const Trace::Entry* step;
    std::size_t output;
    Value argument;
  };

  Value computed(const Origin& origin, const Values& indices) {
    if (origin.step == nullptr) return origin.argument;
    const Trace::Entry& step = *origin.step;
    const auto* map = step.primitive->as<Map>();
    const Value value = map != nullptr
                            ? mapped(*map, step.inputs, origin.output, indices)
                            : gathered(step.primitive->as<Gather>()->selection, step, indices);
    return step.grad_enabled ? value : stop_gradient(value);
  }

  Value mapped(const Map& map, const Tensors& operands, std::size_t output, const Values& indices) {
    Values inputs;
    for (const Tensor& x : operands) inputs.push_back(element(x, broadcast_indices(x, indices)));
    Code code = *map.program;
    for (Instruction& step : code.instructions) {
      if (step.op != Op::index) continue;
      step = {.op = Op::input, .dtype = int64, .immediate = inputs.size()};
      inputs.push_back(convert(writer_.offset_in(Layout::row_major(map.shape), indices), int64));
    }
    return writer_.splice(code, map.scalars, inputs)[code.outputs[output].value];
  }

  Value gathered(const Selection& selection, const Trace::Entry& step, const Values& indices) {
    const Tensor& source = step.inputs[0];
    auto next_index = step.inputs.begin();
    Values picked;
    for (int axis = 0; axis < source.ndim(); ++axis) {
      if (selection.sources[axis] != Selection::indexed) {
        picked.push_back(indices[selection.sources[axis]]);
        continue;
      }
      const Tensor& index = *++next_index;
      picked.push_back(writer_.checked_index(element(index, broadcast_indices(index, indices)),
                                             source.shape(axis), selection.from_end));
    }
    return element(source, picked);
  }

  /// Where an element of a view lies in the row-major tensor that it views.
  Values in_origin(const Layout& view, const Tensor& origin, const Values& indices) {
    const Layout& whole = array_of(origin);
    Values found(whole.rank(), writer_.constant(0, int32));
    if (whole.count() == 1) return found;
    Value rest = writer_.offset_in(view, indices);
    for (int axis = 0; axis < whole.rank(); ++axis) {
      if (whole.shape[axis] == 1) continue;
      if (whole.strides[axis] == 1) {
        found[axis] = rest;
        break;
      }
      const Value stride = writer_.argument(whole.strides[axis], int32);
      found[axis] = floor_divide(rest, stride);
      rest = rest - found[axis] * stride;
    }
    return found;
  }

  ScoreWriter& writer_;
  std::map<const Storage*, Origin> origins_;
  std::map<std::pair<const TensorImpl*, std::vector<int>>, Value> elements_;
};

}  // namespace

Value inline_score_function(ScoreWriter& writer, const nn::ScoreFunction& f, const Value& score,
                            Device device) {
  const Values values{score, writer.input(ScoreProgram::sequence), writer.input(ScoreProgram::head),
                      writer.input(ScoreProgram::query), writer.input(ScoreProgram::key)};
  Trace* const outer = Trace::current();
  Trace trace;  // NOLINT(misc-const-correctness): the dispatcher adds to it.
  Tensors arguments;
  for (const Value& value : values)
    arguments.push_back(allocate({}, value.dtype(), device, writer.function()));
  const Tensor result = f(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]);
  if (!result.dtype().is_floating())
    fail<TypeError>(writer.function(), "score must return floats, not ", result.dtype());
  if (result.size() != 1) {
    fail<ValueError>(writer.function(), "score is not element-wise: it turns one score into ",
                     result.shape(), "; index the tensors that it captures");
  }
  if (outer != nullptr) {
    for (const Trace::Guard& guard : trace.guards()) outer->add_guard(guard);
  }

  ScoreInliner inliner(writer, trace);
  for (std::size_t i = 0; i < values.size(); ++i) inliner.define(arguments[i], values[i]);
  return convert(inliner.element(result, inliner.broadcast_indices(result, {})), score.dtype());
}

}  // namespace plait::detail
