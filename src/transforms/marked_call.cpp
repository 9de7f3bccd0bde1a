#include "transforms/marked_call.hpp"

#include "ops/shape/views.hpp"
#include "plait/creation.hpp"

namespace plait::detail {
namespace {

Tensors or_zeros_like(Tensors derivatives, const Tensors& models) {
  for (std::size_t i = 0; i < models.size(); ++i) {
    Tensor& x = derivatives[i];
    x = x.defined() ? unshared(x) : zeros_like(models[i]);
  }
  return derivatives;
}

}  // namespace

MarkedCall::MarkedCall(const Function& f, const Tensors& primals, const char* function)
    : function_(function), primals_(primals) {
  const bool inside_recording = is_grad_enabled();
  const GradMode recording(true);
  const std::uint64_t since = Node::next_sequence();
  Tensors arguments;
  for (const Tensor& primal : primals) {
    if (!primal.dtype().is_inexact()) {
      fail<TypeError>(function, "cannot differentiate by a tensor of ", primal.dtype());
    }
    arguments.push_back(primal.detach());
    record_view(arguments.back(), primal, Layout::row_major(primal.shape()));
  }
  std::vector<Edge> marks = histories_of(arguments, function);
  outputs_ = f(arguments);

  graph_ = std::make_shared<Subgraph>(histories_of(outputs_, function), std::move(marks), since);
  is_tracked_ = inside_recording && graph_->reaches_outside();
  if (is_tracked_) return;
  for (Tensor& output : outputs_) output = output.detach();
}

Tensors MarkedCall::pull_back(const Tensors& cotangents, bool is_last) const {
  const GradMode mode(prepare(cotangents, outputs_, "a cotangent"));
  return or_zeros_like(graph_->reverse(cotangents, is_last && !is_grad_enabled()), primals_);
}

Tensors MarkedCall::push_forward(const Tensors& tangents) const {
  const GradMode mode(prepare(tangents, primals_, "a tangent"));
  return or_zeros_like(graph_->forward(tangents), outputs_);
}

void MarkedCall::add_to(OwnershipWalk& walk) const {
  for (const Tensor& x : primals_) walk.add(x);
  for (const Tensor& x : outputs_) walk.add(x);
  if (!walk.owns(graph_)) return;
  for (const Edge& edge : graph_->results()) walk.add(edge.node);
  for (const Edge& edge : graph_->sources()) walk.add(edge.node);
}

bool MarkedCall::prepare(const Tensors& incoming, const Tensors& models, const char* what) const {
  if (incoming.size() != models.size()) {
    fail<ValueError>(function_, "got ", incoming.size(), " derivatives for ", models.size(),
                     " tensors");
  }
  for (std::size_t i = 0; i < incoming.size(); ++i)
    check_like(incoming[i], models[i], function_, what);
  return (is_tracked_ && is_grad_enabled()) || is_tracked(inputs_of(incoming));
}

}  // namespace plait::detail
