#include "dispatch/trace.hpp"

#include <algorithm>
#include <utility>

#include "dispatch/untraced.hpp"

namespace plait::detail {

void run_untraced(const std::function<void()>& work) {
  const Trace pause;
  Trace::current_ = nullptr;
  work();
}

Trace::Trace(StandIn stand_in)
    : outer_(current_),
      outer_logs_(RecomputeLog::Scope::innermost),
      stand_in_(std::move(stand_in)) {
  // Only now, since making a member may throw.
  current_ = this;
  RecomputeLog::Scope::innermost = nullptr;
}

Trace::~Trace() {
  current_ = outer_;
  RecomputeLog::Scope::innermost = outer_logs_;
}

Tensor Trace::placeholder_like(const Tensor& x) {
  return tensor_of({Layout::row_major(x.shape()), x.dtype(),
                    std::make_shared<Storage>(array_of(x).runtime(), x.nbytes())});
}

void Trace::add(const Primitive& primitive, const Inputs& inputs, std::span<const Tensor> outputs,
                bool writes_in_place) {
  Entry step{.primitive = primitive.clone(),
             .inputs = {},
             .outputs = {outputs.begin(), outputs.end()},
             .writes_in_place = writes_in_place,
             .grad_enabled = is_grad_enabled(),
             .is_recomputed = RecomputeLog::is_repeating()};
  for (const Tensor* input : inputs) step.inputs.push_back(*input);
  for (const Tensor* input : inputs) add_captured(TensorAccess::handle(*input));
  for (const Tensor& output : outputs) add_captured(TensorAccess::handle(output));
  steps_.push_back(std::move(step));
}

void Trace::add_captured(const std::shared_ptr<TensorImpl>& impl) {
  if (!impl->array.storage || impl->array.storage->is_placeholder()) return;
  if (!is_captured_.insert(impl.get()).second) return;
  captured_.push_back({impl, impl->history, impl->is_leaf});
  if (impl->base) add_captured(impl->base);
}

void Trace::add_host_write(std::function<void()> write) {
  add_host_input([write = std::move(write)] { return write(), HostWords{}; }, Device());
}

Tensor Trace::add_host_input(const HostSource& source, Device device) {
  Runtime& runtime = Runtime::of(device);
  Array words{Layout::row_major({std::tuple_size_v<HostWords>}), int64, nullptr};
  const auto latest =
      std::find_if(host_reads_.rbegin(), host_reads_.rend(),
                   [&](const auto& input) { return &input.words.runtime() == &runtime; });
  if (latest == host_reads_.rend()) {
    words.storage = std::make_shared<Storage>(runtime);
  } else {
    words.storage = latest->words.storage;
    words.offset = latest->words.offset + words.count();
  }
  host_reads_.push_back({source, words});
  return tensor_of(std::move(words));
}

Tensor& Trace::gradient_of(const std::shared_ptr<Node>& leaf, const Tensor* own) {
  Gradient*& known = gradients_by_leaf_[leaf.get()];
  if (known == nullptr) {
    Tensor first;
    if (own != nullptr && own->defined()) first = stand_in_ ? stand_in_(*own) : *own;
    known = &gradients_.emplace_back(Gradient{leaf, own != nullptr, first, first});
  }
  return known->last;
}

}  // namespace plait::detail
