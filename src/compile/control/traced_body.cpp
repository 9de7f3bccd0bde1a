#include "compile/control/traced_body.hpp"

#include "compile/schedule_builder.hpp"
#include "core/block_types.hpp"
#include "ops/kit/map_call.hpp"
#include "ops/kit/rules.hpp"
#include "ops/shape/views.hpp"

namespace plait::detail::compiler {

Variable::Variable(const Shape& shape, DType dtype, Device device)
    : array{Layout::row_major(shape), dtype, nullptr} {
  array.storage = std::make_shared<Storage>(Runtime::of(device), array.byte_count());
  if (!is_grad_enabled()) return;
  // A view is no leaf, so the body may write to it.
  const Tensor marked = tensor_of(array);
  record_view(marked, tensor_of(array), array);
  mark = impl_of(marked).history;
}

Tensor Variable::tensor() const {
  Tensor x = tensor_of(array);
  set_history(x, mark);
  return x;
}

Variables variables_like(const Tensors& tensors) { return {tensors.begin(), tensors.end()}; }

Tensors tensors_of(const Variables& variables) {
  Tensors tensors;
  for (const Variable& variable : variables) tensors.push_back(variable.tensor());
  return tensors;
}

std::shared_ptr<const TracedBody> TracedBody::of(const Function& f, const Tensors& models,
                                                 std::size_t writable, HostReads host_reads,
                                                 const char* function) {
  for (const Tensor& x : models) {
    if (is_block_type(x.dtype())) refuse_block_type(x.dtype(), function);
  }
  std::shared_ptr<TracedBody> body(new TracedBody(function, Node::next_sequence()));
  body->variables_ = variables_like(models);
  body->trace([&] { return f(tensors_of(body->variables_)); }, nullptr, writable, host_reads);
  return body;
}

std::shared_ptr<const TracedBody> TracedBody::derive(Variables variables,
                                                     const std::function<Tensors()>& more) const {
  if (!subplan_.host_reads.empty())
    fail<ValueError>(function_, "has no derivative if it makes random draws; use scan");
  std::shared_ptr<TracedBody> body(new TracedBody(function_, since_));
  body->variables_ = std::move(variables);
  body->trace(more, this, body->variables_.size(), HostReads::lifted);
  if (!body->lifted_reads_.empty())
    fail<ValueError>(function_, "a derivative rule or a hook within it cannot make random draws");
  return body;
}

void TracedBody::trace(const std::function<Tensors()>& f, const TracedBody* first,
                       std::size_t writable, HostReads host_reads) {
  std::vector<Trace::Captured> used;
  std::vector<Trace::Guard> guards;
  {
    Trace trace([](const Tensor& gradient) { return gradient; });
    if (first != nullptr) {
      for (const std::shared_ptr<Storage>& storage : first->made_) trace.add_storage(storage);
      for (const Trace::Entry& step : first->steps_)
        trace.add(*step.primitive, inputs_of(step.inputs), step.outputs, step.writes_in_place);
    }
    results_ = f();
    if (!trace.gradients().empty())
      fail<ValueError>(
          function_,
          "the function cannot use the grad of a tensor from outside; use plait's grad in it");
    for (const Tensor& x : results_) {
      Trace::note_use(x);
      if (is_block_type(x.dtype())) refuse_block_type(x.dtype(), function_);
    }
    if (is_grad_enabled()) {
      result_edges_ = histories_of(results_, function_);
      sources_ = Ancestry(results_, since_, function_).inputs;
    }
    for (const Trace::Entry& step : trace.steps()) {
      steps_.push_back({step.primitive->clone(), step.inputs, step.outputs, step.writes_in_place,
                        step.grad_enabled, step.is_recomputed});
    }
    for (const auto& [address, weak] : trace.made()) {
      if (std::shared_ptr<Storage> storage = weak.lock()) made_.push_back(std::move(storage));
    }
    if (host_reads == HostReads::lifted) lift_host_reads(trace);
    build_subplan(trace, std::span(trace.host_reads()).subspan(lifted_reads_.size()), writable);
    used = trace.captured();
    guards = trace.guards();
  }
  // An outer trace is valid only while this one is.
  if (Trace* outer = Trace::current()) {
    for (Trace::Guard& guard : guards) outer->add_guard(std::move(guard));
    for (const Trace::Captured& captured : used) {
      if (auto impl = captured.tensor.lock()) Trace::note_use(TensorAccess::wrap(std::move(impl)));
    }
  }
}

void TracedBody::lift_host_reads(const Trace& trace) {
  std::map<Runtime*, Array> read;
  for (const auto& [source, words] : trace.host_reads()) {
    lifted_reads_.emplace_back(source, &words.runtime());
    read.insert_or_assign(&words.runtime(),
                          words.with_layout(Layout::row_major({words.offset + words.count()})));
  }
  for (const auto& [runtime, words] : read) {
    variables_.emplace_back(words);
    lifted_runtimes_.push_back(runtime);
  }
}

void TracedBody::build_subplan(const Trace& trace, std::span<const Trace::HostRead> host_reads,
                               std::size_t writable) {
  std::vector<Array> inputs;
  std::vector<Array> results;
  std::unordered_set<const Storage*> known;
  for (const Variable& variable : variables_)
    known.insert(inputs.emplace_back(variable.array).storage.get());
  for (const Trace::HostRead& read : host_reads) known.insert(read.words.storage.get());
  const auto note = [&](const Tensor& x) {
    const Storage* storage = array_of(x).storage.get();
    if (!trace.made().contains(storage) && known.insert(storage).second)
      inputs.push_back(array_of(x));
  };
  for (const Trace::Entry& step : trace.steps()) {
    std::ranges::for_each(step.inputs, note);
    std::ranges::for_each(step.outputs, note);
  }
  std::ranges::for_each(results_, note);
  for (const Tensor& x : results_) results.push_back(array_of(x));
  subplan_ =
      ScheduleBuilder(trace, trace.steps(), host_reads, inputs, results, function_).finish_closed();

  // Each input has a storage of its own, so the first buffers are theirs, in order.
  const std::vector<Uses> uses = subplan_.uses();
  for (std::size_t i = writable; i < inputs.size(); ++i) {
    if (uses[i].writes == 0) continue;
    fail<ValueError>(
        function_, "the function writes to ",
        i < variables_.size() ? "an argument that is no carry" : "a tensor from outside",
        "; write to a copy, or to a loop's carry");
  }
  // Each view of a storage from outside becomes an input, so that a loop around or a batch of
  // examples sees exactly what is read.
  subplan_.inputs.erase(subplan_.inputs.begin() + std::ssize(variables_), subplan_.inputs.end());
  std::multimap<std::pair<int, std::int64_t>, BufferView> lifted;
  const auto lift = [&](BufferView& view) {
    if (view.buffer < std::ssize(variables_) || view.buffer >= std::ssize(inputs)) return;
    const std::pair key(view.buffer, view.offset);
    const auto [first, last] = lifted.equal_range(key);
    auto found = std::find_if(first, last, [&](const auto& entry) {
      return BufferView(entry.second, entry.second.dtype, view.buffer) == view;
    });
    if (found == last) {
      captured_.push_back(tensor_of({view, view.dtype, inputs[view.buffer].storage}));
      subplan_.buffers.push_back(subplan_.buffers[view.buffer]);
      subplan_.inputs.emplace_back(view, view.dtype, static_cast<int>(subplan_.buffers.size()) - 1);
      found = lifted.emplace(key, subplan_.inputs.back());
    }
    view = found->second;
  };
  for (Step& step : subplan_.steps) std::ranges::for_each(step.inputs, lift);
  std::ranges::for_each(subplan_.results, lift);
}

Tensors TracedBody::take_host_words(std::int64_t runs) const {
  const std::map<Runtime*, Tensor> words = compiler::take_host_words(lifted_reads_, runs);
  Tensors operands;
  for (Runtime* runtime : lifted_runtimes_) operands.push_back(words.at(runtime));
  return operands;
}

Subgraph TracedBody::graph_from(Flags& inputs) const {
  std::vector<Edge> edges;
  for (const Variable& variable : variables_) edges.push_back(variable.mark);
  edges.resize(saved_count());
  for (const Tensor& source : sources_) edges.push_back(impl_of(source).history);
  for (std::size_t i = 0; i < edges.size(); ++i) inputs[i] = inputs[i] && edges[i];
  return {result_edges_, flagged(edges, inputs), since_};
}

Tensors TracedBody::pull_back(const Tensors& cotangents, const Flags& wanted) const {
  Flags varies = wanted;
  Tensors found = graph_from(varies).reverse(cotangents, /*release=*/false);
  Tensors gradients(wanted.size());
  auto next = found.begin();
  for (std::size_t i = 0; i < varies.size(); ++i) {
    if (varies[i]) gradients[i] = std::move(*next++);
  }
  return gradients;
}

Tensors TracedBody::push_forward(const Tensors& tangents) const {
  Flags varies = defined_flags(tangents);
  const Subgraph graph = graph_from(varies);
  return graph.forward(flagged(tangents, varies));
}

Tensor as_predicate(const Tensor& x, const char* function, const char* what) {
  if (x.dtype() != bool_ || x.size() != 1)
    fail<ValueError>(function, what, " is ", x.dtype(), ' ', x.shape(), ", which is not one bool");
  return x.reshape(Shape());
}

Tensor or_zeros_like(const Tensor& x, const Array& model, Device device) {
  return x.defined() ? x : broadcast_zeros(model.shape, model.dtype, device);
}

}  // namespace plait::detail::compiler
