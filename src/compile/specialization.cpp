#include "compile/specialization.hpp"

#include <utility>

#include "dispatch/hooks.hpp"
#include "ops/products/matmul.hpp"
#include "transforms/backward_scope.hpp"

namespace plait::detail::compiler {
namespace {

constexpr const char* compile_name = "compile";

Tensor gradient_in(Node& leaf) {
  return leaf.with_gradient([](const Tensor& gradient) { return gradient; });
}

void set_gradient(Node& leaf, Tensor gradient) {
  leaf.with_gradient([&](Tensor& own) { std::swap(own, gradient); });
}

std::int64_t byte_offset(const Tensor& x) { return x.offset() * x.dtype().itemsize(); }

/// The leaf that x is, or null.
Node* as_leaf(const Tensor& x) {
  return impl_of(x).is_leaf ? impl_of(x).history.node.get() : nullptr;
}

/// Placeholders that alias each other as the tensors that they stand for do.
class StandIns {
 public:
  explicit StandIns(const std::unordered_set<const Storage*>& pins) : pins_(pins) {}

  Tensor of(const Tensor& x) {
    Array array = array_of(x);
    if (pins_.contains(array.storage.get())) return x;
    std::shared_ptr<Storage>& placeholder = placeholders_[array.storage];
    if (!placeholder) placeholder = std::make_shared<Storage>(array.runtime());
    array.storage = placeholder;
    Tensor stand_in = tensor_of(std::move(array));
    originals_.emplace(&impl_of(stand_in), std::pair(stand_in, x));
    return stand_in;
  }

  /// The tensor that x stands for, or x itself if it is pinned or undefined.
  Tensor original_of(const Tensor& x) const {
    const auto found = x.defined() ? originals_.find(&impl_of(x)) : originals_.end();
    return found == originals_.end() ? x : found->second.second;
  }

  /// An argument that requires a gradient becomes a leaf. One that was has its `grad` and hooks.
  Tensor of_argument(const Tensor& x) {
    const auto [entry, is_new] = arguments_.try_emplace(&impl_of(x), of(x));
    const Tensor& stand_in = entry->second;
    if (!is_new || !x.requires_grad() || stand_in.requires_grad()) return stand_in;
    stand_in.set_requires_grad();
    if (Node* leaf = as_leaf(x)) {
      set_gradient(*as_leaf(stand_in), gradient_in(*leaf));
      if (const std::shared_ptr<Hooks> hooks = leaf->hooks(false))
        stand_in.register_hook(
            [hooks](const Tensor& gradient) { return hooks->apply(0, gradient); });
    }
    return stand_in;
  }

 private:
  const std::unordered_set<const Storage*>& pins_;
  std::unordered_map<std::shared_ptr<Storage>, std::shared_ptr<Storage>> placeholders_;
  std::unordered_map<const TensorImpl*, Tensor> arguments_;
  /// Each stand-in, which so keeps its address, and its original.
  std::unordered_map<const TensorImpl*, std::pair<Tensor, Tensor>> originals_;
};

/// The position of the argument whose stand-in has this leaf, or the number of arguments.
std::size_t argument_with(const Node* leaf, const Tensors& stand_ins) {
  return std::ranges::find(stand_ins, leaf, as_leaf) - stand_ins.begin();
}

/// False for the `grad` of a stand-in whose argument is no leaf, and so has none.
bool is_followed(const Trace::Gradient& gradient, const Tensors& arguments,
                 const Tensors& stand_ins) {
  const std::size_t argument = argument_with(gradient.leaf.get(), stand_ins);
  return argument == arguments.size() || as_leaf(arguments[argument]) != nullptr;
}

}  // namespace

std::shared_ptr<Specialization> Specialization::trace(const Function& f, const Tensors& arguments,
                                                      const FunctionMemory& memory) {
  for (Pins pins;;) {
    std::shared_ptr<Specialization> traced(new Specialization(f, arguments, pins, memory));
    if (traced->confused_.empty()) return traced;
    pins.merge(traced->confused_);
  }
}

Specialization::Specialization(const Function& f, const Tensors& arguments, Pins pins,
                               const FunctionMemory& memory)
    : pins_(std::move(pins)), argument_count_(arguments.size()) {
  argument_signature_ = signature_of(arguments, 0);
  Tensors inputs = arguments;
  ScheduleBuilder forward = trace_schedule(f, arguments, inputs);
  assumptions_.settle(compile_name);
  Schedule schedule = std::move(forward).finish();
  // A replay would overwrite such a tensor, or miss that the function now reads it.
  if (!schedule.kept.empty()) single_use_ = "it stores a new tensor outside its results";
  if (signature_of(arguments, 0) != argument_signature_)
    single_use_ = "it changes a global setting";
  executable_ = std::make_unique<Executable>(std::move(schedule), argument_count_, result_count_,
                                             compile_name, memory.forward);
  if (pullback_) pullback_->finish(memory.backward);
  confused_ = confused_among(inputs);
  gradient_signature_ = signature_of(inputs, argument_count_);
  for (const Tensor& x : inputs) {
    if (!x.defined()) continue;
    byte_offsets_.push_back(byte_offset(x));
    if (pins_.contains(array_of(x).storage.get())) pinned_.push_back(x);
  }
}

ScheduleBuilder Specialization::trace_schedule(const Function& f, const Tensors& arguments,
                                               Tensors& found) {
  StandIns stand_ins(pins_);
  Tensors given;
  std::vector<Array> inputs;
  for (const Tensor& x : arguments)
    inputs.push_back(array_of(given.emplace_back(stand_ins.of_argument(x))));
  std::vector<Edge> histories;
  for (const Tensor& x : given) histories.push_back(impl_of(x).history);

  Trace trace([&](const Tensor& gradient) { return stand_ins.of(gradient); });
  const Tensors returned = f(given);
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (impl_of(given[i]).history == histories[i]) continue;
    fail<ValueError>(
        compile_name, "the function changes what the gradient of argument ", i,
        " flows to, which a replay cannot; detach what it writes there, or use a copy");
  }
  result_count_ = returned.size();
  std::vector<Array> results;
  std::unordered_map<const TensorImpl*, std::size_t> first_positions;
  for (const Tensor& x : returned) {
    Trace::note_use(x);
    const auto [first, is_first] = first_positions.try_emplace(&impl_of(x), results.size());
    if (!is_first) repeated_results_.emplace_back(results.size(), first->second);
    const Node* leaf = as_leaf(x);
    if (leaf != nullptr && leaf->sequence() >= trace.first_sequence())
      new_leaves_.push_back(results.size());
    results.push_back(array_of(x));
  }
  note_gradients(trace, arguments, given, inputs, results);
  for (const Trace::Gradient& gradient : trace.gradients()) {
    if (gradient.is_read && is_followed(gradient, arguments, given))
      found.push_back(stand_ins.original_of(gradient.first));
  }

  const std::size_t step_count = trace.steps().size();
  pullback_ = Pullback::trace(trace, given, returned);
  if (pullback_) std::ranges::move(pullback_->take_saved(), std::back_inserter(results));
  assumptions_ = Assumptions(trace);
  return {
      trace,       std::span(trace.steps()).first(step_count), trace.host_reads(), inputs, results,
      compile_name};
}

void Specialization::note_gradients(const Trace& trace, const Tensors& arguments,
                                    const Tensors& stand_ins, std::vector<Array>& inputs,
                                    std::vector<Array>& results) {
  using End = GradientUse::End;
  for (const Trace::Gradient& gradient : trace.gradients()) {
    const auto& [leaf, is_read, first, last] = gradient;
    const std::size_t argument = argument_with(leaf.get(), stand_ins);
    const bool is_argument = argument < arguments.size();
    if (!is_followed(gradient, arguments, stand_ins)) {
      if (!last.defined()) continue;
      fail<ValueError>(compile_name, "backward reaches argument ", argument,
                       ", which was computed ",
                       "outside; detach it, or call backward on the results");
    }
    const bool is_same = first.defined() && last.defined() ? &impl_of(first) == &impl_of(last)
                                                           : first.defined() == last.defined();
    const End end = is_read && is_same ? End::unchanged
                    : last.defined()   ? End::result
                                       : End::cleared;
    GradientUse use{is_argument ? nullptr : leaf, argument, is_read, end, 0};
    use.hooks_version = leaf_of(use, arguments).hooks_version();
    gradient_uses_.push_back(std::move(use));
    if (!is_argument) captured_leaves_.insert(leaf.get());
    if (first.defined()) inputs.push_back(array_of(first));
    if (end == End::result) results.push_back(array_of(last));
  }
}

Node& Specialization::leaf_of(const GradientUse& use, const Tensors& arguments) {
  return use.leaf ? *use.leaf : *as_leaf(arguments[use.argument]);
}

Tensors Specialization::inputs_for(const Tensors& arguments) const {
  Tensors inputs = arguments;
  for (const GradientUse& use : gradient_uses_) {
    if (use.is_read) inputs.push_back(gradient_in(leaf_of(use, arguments)));
  }
  return inputs;
}

std::vector<std::int64_t> Specialization::signature_of(const Tensors& inputs,
                                                       std::size_t first) const {
  std::vector<std::int64_t> words{is_grad_enabled() ? 1 : 0, is_deterministic() ? 1 : 0,
                                  is_tf32_allowed() ? 1 : 0};
  const std::vector<std::int64_t>& modes = BackwardScope::modes();
  words.push_back(std::ssize(modes));
  words.insert(words.end(), modes.begin(), modes.end());
  const auto address = [](const void* pointer) { return reinterpret_cast<std::intptr_t>(pointer); };
  // The position of the first input with each storage, and with each handle.
  std::unordered_map<const void*, std::int64_t> firsts;
  for (std::int64_t i = 0; i < std::ssize(inputs); ++i) {
    const Tensor& x = inputs[i];
    words.push_back(x.defined() ? 1 : 0);
    if (!x.defined()) continue;
    const Array& array = array_of(x);
    const std::int64_t alias = firsts.try_emplace(array.storage.get(), i).first->second;
    if (std::cmp_less(i, first)) continue;
    words.insert(words.end(),
                 {address(&array.runtime()), static_cast<int>(array.dtype.id()), array.rank(),
                  alias, byte_offset(x) - byte_offset(inputs[alias]),
                  x.requires_grad() ? firsts.try_emplace(&impl_of(x), i).first->second : -1,
                  impl_of(x).is_leaf ? 1 : 0});
    for (int axis = 0; axis < array.rank(); ++axis)
      words.insert(words.end(),
                   {array.shape[axis], array.shape[axis] > 1 ? array.strides[axis] : 0});
    if (pins_.contains(array.storage.get()))
      words.insert(words.end(), {-1, address(array.storage.get()), array.offset,
                                 address(impl_of(x).history.node.get())});
  }
  return words;
}

Specialization::Pins Specialization::confused_among(const Tensors& inputs) const {
  Pins confused;
  std::size_t number = 0;
  for (const Tensor& x : inputs) {
    if (!x.defined()) continue;
    const Storage* storage = readable(x, compile_name).storage.get();
    const bool shares_gradient = captured_leaves_.contains(as_leaf(x)) ||
                                 (as_leaf(x) != nullptr && executable_->captures(storage));
    if ((executable_->would_confuse(number++, storage) || shares_gradient) &&
        !pins_.contains(storage))
      confused.insert(storage);
  }
  return confused;
}

std::optional<Tensors> Specialization::replay(const Tensors& arguments) {
  if (single_use_ != nullptr || signature_of(arguments, 0) != argument_signature_ ||
      assumptions_.violation() != nullptr) {
    return std::nullopt;
  }
  for (const GradientUse& use : gradient_uses_) {
    if (leaf_of(use, arguments).hooks_version() != use.hooks_version) return std::nullopt;
  }
  return run(arguments, /*follows_trace=*/false);
}

std::optional<Tensors> Specialization::run_first(const Tensors& arguments) {
  std::optional<Tensors> results = run(arguments, /*follows_trace=*/true);
  if (!results && single_use_ != nullptr)
    fail<ValueError>(compile_name,
                     "another thread changed a gradient while the function was traced");
  return results;
}

std::string Specialization::explain() const {
  const char* reason = single_use_ != nullptr ? single_use_ : assumptions_.violation();
  return executable_->explain() +
         (reason != nullptr ? text("the next call traces again, since ", reason, '\n') : "");
}

std::optional<Tensors> Specialization::match_inputs(const Tensors& arguments) const {
  Tensors inputs = inputs_for(arguments);
  if (inputs.size() > arguments.size() &&
      signature_of(inputs, argument_count_) != gradient_signature_)
    return std::nullopt;
  std::erase_if(inputs, [](const Tensor& x) { return !x.defined(); });
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!executable_->can_move(i, byte_offset(inputs[i]) - byte_offsets_[i])) return std::nullopt;
  }
  return confused_among(inputs).empty() ? std::optional(std::move(inputs)) : std::nullopt;
}

std::optional<Tensors> Specialization::run(const Tensors& arguments, bool follows_trace) {
  // From reading the gradients to storing them, no other thread may add to them. All threads lock
  // leaves in the same order.
  std::vector<Node*> leaves;
  leaves.reserve(gradient_uses_.size());
  for (const GradientUse& use : gradient_uses_) leaves.push_back(&leaf_of(use, arguments));
  std::ranges::sort(leaves);
  std::vector<std::unique_lock<std::recursive_mutex>> locks;
  locks.reserve(leaves.size());
  for (Node* leaf : leaves) locks.push_back(leaf->lock_gradient());

  const std::optional<Tensors> inputs = match_inputs(arguments);
  if (!inputs) return std::nullopt;
  // Old gradients go first, so that the new ones can have their memory.
  for (const GradientUse& use : gradient_uses_) {
    if (!use.is_read) set_gradient(leaf_of(use, arguments), {});
  }
  std::vector<Array> given;
  given.reserve(inputs->size());
  for (const Tensor& x : *inputs) given.push_back(array_of(x));
  std::vector<Array> made = executable_->run(given, follows_trace);

  auto next = made.begin();
  Tensors results;
  while (results.size() < result_count_) results.push_back(tensor_of(std::move(*next++)));
  for (const GradientUse& use : gradient_uses_) {
    if (use.end == GradientUse::End::unchanged) continue;
    set_gradient(leaf_of(use, arguments),
                 use.end == GradientUse::End::result ? tensor_of(std::move(*next++)) : Tensor());
  }
  for (const std::size_t position : new_leaves_) results[position].set_requires_grad();
  if (pullback_) pullback_->record(arguments, results, {next, made.end()});
  for (const auto& [position, first] : repeated_results_) results[position] = results[first];
  return results;
}

}  // namespace plait::detail::compiler
