#include "compile/specialization.hpp"

#include <utility>

#include "dispatch/hooks.hpp"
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
    return tensor_of(std::move(array));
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
};

}  // namespace

std::shared_ptr<Specialization> Specialization::trace(const Function& f, const Tensors& arguments) {
  for (Pins pins;;) {
    std::shared_ptr<Specialization> traced(new Specialization(f, arguments, pins));
    Pins confused = traced->confused_among(traced->inputs_for(arguments));
    if (confused.empty()) return traced;
    pins.merge(confused);
  }
}

Specialization::Specialization(const Function& f, const Tensors& arguments, Pins pins)
    : pins_(std::move(pins)), argument_count_(arguments.size()) {
  ScheduleBuilder forward = trace_schedule(f, arguments);
  executable_ = std::make_unique<Executable>(std::move(forward).finish(), argument_count_,
                                             result_count_, compile_name);
  if (pullback_) pullback_->finish();
  const Tensors inputs = inputs_for(arguments);
  argument_signature_ = signature_of(arguments, 0);
  gradient_signature_ = signature_of(inputs, argument_count_);
  for (const Tensor& x : inputs) {
    if (!x.defined()) continue;
    byte_offsets_.push_back(byte_offset(x));
    if (pins_.contains(array_of(x).storage.get())) pinned_.push_back(x);
  }
}

ScheduleBuilder Specialization::trace_schedule(const Function& f, const Tensors& arguments) {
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
  for (const Tensor& x : returned) results.push_back(array_of(x));
  note_gradients(trace, arguments, given, inputs, results);

  const std::size_t step_count = trace.steps().size();
  pullback_ = Pullback::trace(trace, given, returned);
  if (pullback_) std::ranges::move(pullback_->take_saved(), std::back_inserter(results));
  return {
      trace,       std::span(trace.steps()).first(step_count), trace.host_reads(), inputs, results,
      compile_name};
}

void Specialization::note_gradients(const Trace& trace, const Tensors& arguments,
                                    const Tensors& stand_ins, std::vector<Array>& inputs,
                                    std::vector<Array>& results) {
  using End = GradientUse::End;
  for (const auto& [leaf, is_read, first, last] : trace.gradients()) {
    const std::size_t argument =
        std::ranges::find(stand_ins, leaf.get(), as_leaf) - stand_ins.begin();
    const bool is_argument = argument < arguments.size();
    if (is_argument && as_leaf(arguments[argument]) == nullptr) {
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
    gradient_uses_.push_back({is_argument ? nullptr : leaf, argument, is_read, end});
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
  std::vector<std::int64_t> words{is_grad_enabled() ? 1 : 0, is_deterministic() ? 1 : 0};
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

std::optional<Tensors> Specialization::match(const Tensors& arguments) const {
  if (signature_of(arguments, 0) != argument_signature_) return std::nullopt;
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

Tensors Specialization::run(const Tensors& arguments, const Tensors& inputs) {
  // Old gradients go first, so that the new ones can have their memory.
  for (const GradientUse& use : gradient_uses_) {
    if (!use.is_read) set_gradient(leaf_of(use, arguments), {});
  }
  std::vector<Array> given;
  given.reserve(inputs.size());
  for (const Tensor& x : inputs) given.push_back(array_of(x));
  std::vector<Array> made = executable_->run(given, /*follows_trace=*/!has_run_.exchange(true));

  auto next = made.begin();
  Tensors results;
  while (results.size() < result_count_) results.push_back(tensor_of(std::move(*next++)));
  for (const GradientUse& use : gradient_uses_) {
    if (use.end == GradientUse::End::unchanged) continue;
    set_gradient(leaf_of(use, arguments),
                 use.end == GradientUse::End::result ? tensor_of(std::move(*next++)) : Tensor());
  }
  if (pullback_) pullback_->record(arguments, results, {next, made.end()});
  return results;
}

}  // namespace plait::detail::compiler
