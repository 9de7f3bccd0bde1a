// `vmap` and its derivatives. One example is recorded on a tape of its own, and the whole call as
// one step. A derivative of that step walks the example's tape, for each example.

#include "transforms/vmap/vmap.hpp"

#include <utility>

#include "ops/blocks/blocks.hpp"
#include "ops/kit/rules.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/ownership.hpp"
#include "plait/transforms.hpp"
#include "transforms/autograd_engine.hpp"
#include "transforms/vmap/example_trace.hpp"

namespace plait {
namespace detail {
namespace {

/// One example's part of the tape.
struct ExampleTape {
  /// Where it starts or ends. The step's tensor there has an axis of examples, or else is one that
  /// they share, or the sum of theirs.
  struct End {
    Edge edge;
    bool has_examples;
  };

  std::int64_t size;
  /// Its nodes have this sequence or more.
  std::uint64_t since;
  /// One for each of the step's first inputs, and for each output.
  std::vector<End> sources{};
  std::vector<End> results{};
  /// Of the placeholders that its nodes have saved. Their memory is the step's next inputs.
  std::vector<ExampleTrace::Place> places{};
};

struct MappedStep final : RecordedStep<MappedStep>, SharesFunctions {
  MappedStep(const char* function, ExampleTape example)
      : RecordedStep(function), tape(std::make_shared<const ExampleTape>(std::move(example))) {}

  void add_to(OwnershipWalk& walk) const override {
    if (!walk.owns(tape)) return;
    for (const auto* ends : {&tape->sources, &tape->results}) {
      for (const ExampleTape::End& end : *ends) walk.add(end.edge.node);
    }
  }

  std::shared_ptr<const ExampleTape> tape;
};

const Rules& mapped_rules();

/// A function or one of its derivatives, run for each example and recorded.
class MappedCall {
 public:
  MappedCall(std::int64_t size, const char* function)
      : function_(function), examples_(size, function), tape_{size, Node::next_sequence()} {}

  /// For a derivative of a recorded call, whose tape it continues.
  explicit MappedCall(const Node& node)
      : MappedCall(node.primitive<MappedStep>().tape->size, node.primitive().function()) {
    const ExampleTape& earlier = *node.primitive<MappedStep>().tape;
    tape_.since = earlier.since;
    std::size_t input = 0;
    for (; input < earlier.sources.size(); ++input) {
      // What the function captures will be found again.
      if (earlier.sources[input].edge.node->sequence() < earlier.since) continue;
      tape_.sources.push_back(earlier.sources[input]);
      sources_.push_back(history_stand_in(node.input_spec(input), node.edges()[input]));
    }
    for (ExampleTrace::Place place : earlier.places) {
      place.memory = node.input(input++);
      examples_.add_place(place);
    }
    // Restoring these checks that no other library has changed them.
    while (input < node.edges().size()) node.input(input++);
  }

  /// One example of x, which is a source of the tape if x requires a gradient.
  Tensor example_of(const Batched& x) {
    Tensor example = examples_.example_of(x);
    if (!is_tracked({&x.tensor})) return example;
    example.set_requires_grad();
    tape_.sources.push_back({impl_of(example).history, x.varies});
    sources_.push_back(x.tensor);
    return example;
  }

  /// Gives the work's results, with the examples first, or summed over them if `is_summed` has a
  /// flag that says so. An undefined one stays undefined. `given` is dropped once it is traced.
  std::vector<Batched> run(const Function& work, Tensors given, Flags is_summed = {}) {
    Tensors results = examples_.trace([&] { return work(given); });
    given.clear();
    is_summed.resize(results.size());
    std::vector<std::size_t> positions;
    Flags sums;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!results[i].defined()) continue;
      positions.push_back(i);
      sums.push_back(is_summed[i]);
    }
    std::vector<Batched> all(results.size());
    std::erase_if(results, [](const Tensor& x) { return !x.defined(); });

    const std::vector<Edge> edges = note_histories(results);
    std::vector<Array> arrays;
    for (const Tensor& x : std::exchange(results, {})) arrays.push_back(array_of(x));
    const BatchedCall found{tape_.size, examples_.run(std::move(arrays), sums)};
    Tensors outputs;
    for (std::size_t i = 0; i < positions.size(); ++i) {
      const Tensor x = (sums[i] ? found.inputs[i].tensor : found.stacked(i)).detach();
      all[positions[i]] = {x, found.varies(i)};
      if (!edges[i]) continue;
      outputs.push_back(x);
      tape_.results.push_back({edges[i], !sums[i]});
    }
    if (!sources_.empty() && !outputs.empty()) record_step(outputs);
    return all;
  }

 private:
  /// Returns the results' histories, and adds what they capture to the sources.
  std::vector<Edge> note_histories(const Tensors& results) {
    if (!is_grad_enabled()) return std::vector<Edge>(results.size());
    for (const Tensor& x : Ancestry(results, tape_.since, function_).inputs) {
      tape_.sources.push_back({impl_of(x).history, false});
      sources_.push_back(x);
    }
    return histories_of(results, function_);
  }

  void record_step(const Tensors& outputs) {
    Tensors inputs = sources_;
    tape_.places = examples_.places();
    for (ExampleTrace::Place& place : tape_.places)
      inputs.push_back(std::exchange(place.memory, {}));
    std::ranges::copy(examples_.borrowed(), std::back_inserter(inputs));
    record(MappedStep(function_, std::move(tape_)), mapped_rules(), inputs_of(inputs), outputs);
  }

  const char* function_;
  ExampleTrace examples_;
  ExampleTape tape_;
  /// For each of the tape's sources, the tensor outside it.
  Tensors sources_;
};

/// The example's tape between the flagged sources and all the results.
Subgraph graph_of(const ExampleTape& tape, const Flags& is_source) {
  std::vector<Edge> results;
  results.reserve(tape.results.size());
  for (const ExampleTape::End& end : tape.results) results.push_back(end.edge);
  std::vector<Edge> sources;
  for (std::size_t i = 0; i < tape.sources.size(); ++i) {
    if (is_source[i]) sources.push_back(tape.sources[i].edge);
  }
  return {std::move(results), std::move(sources), tape.since};
}

const struct MappedRules final : Rules {
  void save(Node& node) const override {
    const std::size_t sources = node.primitive<MappedStep>().tape->sources.size();
    for (std::size_t i = sources; i < node.edges().size(); ++i) node.save_input(i);
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const ExampleTape& tape = *node.primitive<MappedStep>().tape;
    MappedCall call(node);
    Tensors given(cotangents.size());
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (cotangents[i].defined())
        given[i] = call.example_of({cotangents[i], tape.results[i].has_examples});
    }
    Flags is_summed;
    for (std::size_t i = 0; i < tape.sources.size(); ++i) {
      if (wanted[i]) is_summed.push_back(!tape.sources[i].has_examples);
    }
    const std::vector<Batched> found =
        call.run([&](const Tensors& each) { return graph_of(tape, wanted).reverse(each, false); },
                 std::move(given), is_summed);
    Tensors gradients(wanted.size());
    auto next = found.begin();
    for (std::size_t i = 0; i < tape.sources.size(); ++i) {
      if (wanted[i]) gradients[i] = next++->tensor;
    }
    return gradients;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const ExampleTape& tape = *node.primitive<MappedStep>().tape;
    MappedCall call(node);
    const Flags is_given = defined_flags(tangents);
    Tensors given;
    for (std::size_t i = 0; i < tape.sources.size(); ++i) {
      if (is_given[i])
        given.push_back(call.example_of({tangents[i], tape.sources[i].has_examples}));
    }
    Flags is_summed;
    for (const ExampleTape::End& end : tape.results) is_summed.push_back(!end.has_examples);
    const auto push = [&](const Tensors& each) { return graph_of(tape, is_given).forward(each); };
    Tensors results;
    for (const Batched& x : call.run(push, std::move(given), is_summed))
      results.push_back(x.tensor);
    return results;
  }
} rules_of_mapped_step;

const Rules& mapped_rules() { return rules_of_mapped_step; }

constexpr const char* vmap_name = "vmap";

/// The entry for one of `count` tensors, from a list that has one for each or one for all.
std::optional<int> axis_for(const VmapAxes& axes, std::size_t which, std::size_t count,
                            const char* option) {
  if (axes.size() != 1 && axes.size() != count)
    fail<ValueError>(vmap_name, option, " has ", axes.size(), " entries for ", count, " tensors");
  return axes[axes.size() == 1 ? 0 : which];
}

/// The arguments with their examples first.
std::vector<Batched> by_examples(const Tensors& arguments, const VmapAxes& in_axes) {
  std::vector<Batched> moved;
  for (const Tensor& x : arguments) {
    const std::optional<int> axis = axis_for(in_axes, moved.size(), arguments.size(), "in_axes");
    if (axis && (*axis < -x.ndim() || *axis >= x.ndim())) {
      fail<IndexError>(vmap_name, "in_axes names axis ", *axis, " of a tensor of the shape ",
                       x.shape(), "; give no axis for one that the examples share");
    }
    moved.push_back({axis && *axis != 0 ? moveaxis(x, *axis, 0) : x, axis.has_value()});
  }
  return moved;
}

std::int64_t count_examples(const std::vector<Batched>& arguments) {
  std::optional<std::int64_t> size;
  for (const auto& [x, varies] : arguments) {
    if (!varies) continue;
    if (size && x.shape(0) != *size)
      fail<ValueError>(vmap_name, "the mapped axes have different sizes, ", *size, " and ",
                       x.shape(0));
    size = x.shape(0);
  }
  if (!size) fail<ValueError>(vmap_name, "needs a tensor with an axis to map over");
  return *size;
}

}  // namespace

std::vector<Batched> map_examples(const Function& f, const std::vector<Batched>& arguments,
                                  std::int64_t size, const char* function) {
  MappedCall call(size, function);
  Tensors given;
  for (const Batched& x : arguments) given.push_back(x.varies ? call.example_of(x) : x.tensor);
  const auto work = [&](const Tensors& example) {
    std::vector<Edge> histories;
    for (const Tensor& x : example) histories.push_back(impl_of(x).history);
    Tensors results = f(example);
    for (std::size_t i = 0; i < example.size(); ++i) {
      if (!arguments[i].varies || impl_of(example[i]).is_leaf ||
          impl_of(example[i]).history == histories[i])
        continue;
      fail<ValueError>(function, "the function writes something that requires a gradient into ",
                       "argument ", i, "; detach it, or write to a copy");
    }
    return results;
  };
  return call.run(work, std::move(given));
}

Tensors call_vmapped(const Function& f, const Tensors& arguments, const VmapAxes& in_axes,
                     const std::function<VmapAxes()>& out_axes) {
  std::vector<Batched> moved = by_examples(arguments, in_axes);
  const std::int64_t size = count_examples(moved);
  // A trace sees block tensors as their bytes.
  const auto tensors_of = [](const std::vector<Batched>& all) {
    Tensors tensors;
    for (const Batched& x : all) tensors.push_back(x.tensor);
    return tensors;
  };
  const BlockTensors block_arguments(tensors_of(moved));
  const Tensors bytes = block_arguments.as_bytes(tensors_of(moved));
  for (std::size_t i = 0; i < moved.size(); ++i) moved[i].tensor = bytes[i];
  BlockTensors block_results;
  const auto over_bytes = [&](const Tensors& example) {
    Tensors results = f(block_arguments.as_blocks(example));
    block_results = BlockTensors(results);
    return block_results.as_bytes(std::move(results));
  };
  const std::vector<Batched> found = map_examples(over_bytes, moved, size, vmap_name);

  const VmapAxes axes = out_axes();
  Tensors results = block_results.as_blocks(tensors_of(found));
  for (std::size_t i = 0; i < results.size(); ++i) {
    Tensor& x = results[i];
    const std::optional<int> axis = axis_for(axes, i, results.size(), "out_axes");
    if (!axis && found[i].varies)
      fail<ValueError>(vmap_name, "out_axes gives result ", i,
                       " no axis, but it differs between the examples");
    if (!axis) {
      x = x[0];
      continue;
    }
    if (*axis != 0) x = moveaxis(x, 0, normalize_axis(*axis, x.ndim(), vmap_name));
    if (!found[i].varies) x = x.copy();
  }
  return results;
}

}  // namespace detail

Function vmap(Function f, const VmapOptions& options) {
  return [f = std::move(f), options](const Tensors& arguments) {
    return detail::call_vmapped(f, arguments, options.in_axes, [&] { return options.out_axes; });
  };
}

}  // namespace plait
