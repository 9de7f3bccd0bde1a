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
    : MarkedCall([&](const Tensors& x) { return WithAux<Tensors>{f(x), {}}; }, primals, function) {}

MarkedCall::MarkedCall(const FunctionWithAux& f, const Tensors& primals, const char* function)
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
  WithAux<Tensors> results = f(arguments);
  outputs_ = std::move(results.value);
  aux_ = std::move(results.aux);

  is_aux_tracked_ = inside_recording && !aux_.empty() &&
                    Subgraph(histories_of(aux_, function), marks, since).reaches_outside();
  for (Tensor& x : aux_) x = is_aux_tracked_ ? x : x.detach();
  graph_ = std::make_shared<Subgraph>(histories_of(outputs_, function), std::move(marks), since);
  is_tracked_ = inside_recording && graph_->reaches_outside();
  if (is_tracked_) return;
  for (Tensor& output : outputs_) output = output.detach();
}

Tensors MarkedCall::pull_back(const Tensors& cotangents, bool is_last) const {
  const GradMode mode(prepare(cotangents, outputs_, "a cotangent"));
  const bool releases = is_last && !is_grad_enabled() && !is_aux_tracked_;
  return or_zeros_like(graph_->reverse(cotangents, releases), primals_);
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
  bool is_recorded = is_tracked_ && is_grad_enabled();
  for (std::size_t i = 0; i < incoming.size(); ++i) {
    if (!incoming[i].defined()) continue;
    check_like(incoming[i], models[i], function_, what);
    is_recorded = is_recorded || is_tracked({&incoming[i]});
  }
  return is_recorded;
}

}  // namespace plait::detail
