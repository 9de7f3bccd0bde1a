#include "dispatch/tape.hpp"

#include <atomic>
#include <utility>

#include "dispatch/foreign_writes.hpp"
#include "dispatch/hooks.hpp"
#include "dispatch/trace.hpp"
#include "primitives/movement.hpp"

namespace plait {
namespace {

thread_local bool grad_enabled = true;
std::atomic<std::uint64_t> sequence_count{0};

}  // namespace

GradMode::GradMode(bool enabled) : previous_(std::exchange(grad_enabled, enabled)) {}
GradMode::~GradMode() { grad_enabled = previous_; }
bool is_grad_enabled() { return grad_enabled; }

namespace detail {
namespace {

/// Calls `use` on each array that a node still holds.
void for_each_saved(const auto& inputs, const auto& outputs, void (*use)(const Array&)) {
  for (const auto* list : {&inputs, &outputs}) {
    for (const auto& saved : *list) {
      if (saved.array.storage) use(saved.array);
    }
  }
}

}  // namespace

Tensors Rules::vjp(const Node& node, const Tensors& /*cotangents*/, const Flags& /*wanted*/) const {
  fail<ValueError>(node.primitive().function(), "has no reverse-mode derivative");
}

Tensors Rules::jvp(const Node& node, const Tensors& /*tangents*/) const {
  fail<ValueError>(node.primitive().function(), "has no forward-mode derivative");
}

Node::Node() : sequence_(sequence_count++) {}

Node::Node(const Primitive& primitive, const Rules& rules, const Inputs& inputs,
           std::span<const Tensor> outputs)
    : primitive_(primitive.clone()), rules_(&rules) {
  const auto snapshot = [](const Tensor& x) {
    return Saved{array_of(x), array_of(x).storage->version()};
  };
  edges_.reserve(inputs.size());
  inputs_.reserve(inputs.size());
  for (const Tensor* input : inputs) {
    edges_.push_back(history_of(*input, primitive.function()));
    inputs_.push_back(snapshot(*input));
  }
  for (const Tensor& output : outputs) outputs_.push_back(snapshot(output));
  // Taken after the edges, since `history_of` may make nodes.
  sequence_ = sequence_count++;

  rules.save(*this);
  for (auto* list : {&inputs_, &outputs_}) {
    for (Saved& saved : *list) {
      if (!saved.kept) saved.array.storage = nullptr;
    }
  }
  // No other library runs within a replay, and a compiled backward pass is a node of its own.
  if (Trace::current() != nullptr) return;
  try {
    for_each_saved(inputs_, outputs_, watch);
  } catch (...) {
    for_each_saved(inputs_, outputs_, unwatch);
    throw;
  }
}

// A long chain would overflow the stack if each node destroyed the next, so the outermost
// destructor on a thread does them all in turn.
Node::~Node() {
  thread_local std::vector<Edge>* pending = nullptr;
  for_each_saved(inputs_, outputs_, unwatch);
  primitive_.reset();  // It may hold inputs, whose nodes must not end with it, recursively.
  if (pending != nullptr) {
    try {
      std::ranges::move(edges_, std::back_inserter(*pending));
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
      // The rest are destroyed here, one level deeper.
    }
    return;
  }
  pending = &edges_;
  while (!edges_.empty()) {
    const Edge last = std::move(edges_.back());
    edges_.pop_back();
  }
  pending = nullptr;
}

std::uint64_t Node::next_sequence() { return sequence_count; }

Tensor* Node::traced_gradient(bool only_replaces) {
  Trace* trace = Trace::current();
  if (trace == nullptr || sequence_ >= trace->first_sequence()) return nullptr;
  const std::scoped_lock lock(mutex_);
  return &trace->gradient_of(shared_from_this(), only_replaces ? nullptr : &gradient_);
}

std::shared_ptr<Hooks> Node::hooks(bool wanted) {
  const std::scoped_lock lock(mutex_);
  if (wanted && !hooks_) hooks_ = std::make_shared<Hooks>();
  return hooks_;
}

std::uint64_t Node::hooks_version() {
  const std::scoped_lock lock(mutex_);
  return hooks_ ? hooks_->version() : 0;
}

Flags Node::tracked_inputs() const {
  Flags tracked;
  for (const Edge& edge : edges_) tracked.push_back(static_cast<bool>(edge));
  return tracked;
}

void Node::save_inputs() {
  for (std::size_t i = 0; i < inputs_.size(); ++i) save_input(i);
}

void Node::save_outputs() {
  for (Saved& saved : outputs_) saved.kept = true;
}

Tensor Node::output(std::size_t i) const {
  if (!outputs_[i].array.dtype.is_inexact()) return restore(outputs_[i], {});
  return restore(outputs_[i], {std::const_pointer_cast<Node>(shared_from_this()), i});
}

Tensor Node::restore(const Saved& saved, const Edge& history) const {
  std::unique_lock lock(mutex_);
  Tensor x = tensor_of(saved.array);
  lock.unlock();
  const Array& array = array_of(x);
  if (array.storage == nullptr) {
    fail<ValueError>(primitive_->function(),
                     "its gradient needs a tensor that an earlier backward pass freed; pass "
                     "create_graph to that one, or use vjp");
  }
  if (array.storage->version() != saved.version) {
    fail<ValueError>(primitive_->function(), "its gradient needs a ", array.dtype, ' ', array.shape,
                     " tensor that has been overwritten since; write to a copy");
  }
  require_unchanged(&saved.array, array);
  if (grad_enabled) set_history(x, history);
  return x;
}

void Node::release() {
  std::vector<std::shared_ptr<Storage>> freed;  // Dropped after the lock.
  const std::scoped_lock lock(mutex_);
  is_released_ = true;
  for_each_saved(inputs_, outputs_, unwatch);
  for (auto* list : {&inputs_, &outputs_}) {
    for (Saved& saved : *list) {
      if (saved.array.storage) freed.push_back(std::move(saved.array.storage));
    }
  }
}

Edge history_of(const Tensor& x, const char* function) {
  const TensorImpl& impl = impl_of(x);
  if (!has_history(impl)) return {};
  // A write to a leaf changes its value, but not what it or its views are functions of.
  const bool is_current = impl.is_leaf || (impl.base && impl.base->is_leaf) ||
                          impl.history_version == impl.array.storage->version();
  if (impl.history && is_current) return impl.history;
  if (!impl.base) {
    fail<ValueError>(function, "a ", x.dtype(), ' ', x.shape(),
                     " tensor that requires a gradient was overwritten under no_grad or through a "
                     "detached view, so its gradient is unknown; detach it, or write to a copy");
  }
  const Tensor base = TensorAccess::wrap(impl.base);
  return {std::make_shared<Node>(View(region_in_base(impl, function)), *impl.view_rules,
                                 Inputs{&base}, std::span(&x, 1))};
}

void set_history(const Tensor& x, Edge history) {
  TensorImpl& impl = impl_of(x);
  impl.history = std::move(history);
  impl.history_version = impl.array.storage->version();
}

void record(const Primitive& primitive, const Rules& rules, const Inputs& inputs,
            std::span<const Tensor> outputs) {
  const auto is_inexact = [](const Tensor& x) { return x.dtype().is_inexact(); };
  if (std::ranges::none_of(outputs, is_inexact)) return;
  const auto node = std::make_shared<Node>(primitive, rules, inputs, outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (is_inexact(outputs[i])) set_history(outputs[i], {node, i});
  }
}

Layout region_in_base(const TensorImpl& view, const char* function) {
  const Array& base = view.base->array;
  if (!base.is_contiguous()) {
    fail<ValueError>(function, "gradients cannot follow a write between views of a ", base.shape,
                     " tensor with the strides ", base.strides, "; use a copy of it");
  }
  return {view.array.shape, view.array.strides, view.array.offset - base.offset};
}

void check_like(const Tensor& x, const Tensor& model, const char* function, const char* what) {
  if (x.shape() != model.shape() || x.dtype() != model.dtype() || x.device() != model.device()) {
    fail<ValueError>(function, what, " is ", x.dtype(), ' ', x.shape(), " on ", x.device(),
                     " but must be ", model.dtype(), ' ', model.shape(), " on ", model.device());
  }
}

}  // namespace detail
}  // namespace plait
