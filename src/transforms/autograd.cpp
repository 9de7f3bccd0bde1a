#include "plait/autograd.hpp"

#include "dispatch/dispatch.hpp"
#include "ops/views.hpp"
#include "plait/creation.hpp"
#include "transforms/passes.hpp"

namespace plait {

using detail::Edge;
using detail::fail;
using detail::Subgraph;

namespace {

/// A function run on marked aliases of its arguments. Each transform has marks of its own, so
/// nested ones cannot confuse their derivatives.
class MarkedCall {
 public:
  MarkedCall(const Function& f, const Tensors& primals, const char* function)
      : function_(function), primals_(primals) {
    const bool inside_recording = is_grad_enabled();
    const GradMode recording(true);
    Tensors arguments;
    std::vector<Edge> marks;
    for (const Tensor& primal : primals) {
      if (!primal.dtype().is_inexact()) {
        fail<TypeError>(function, "cannot differentiate by a tensor of ", primal.dtype());
      }
      arguments.push_back(primal.detach());
      record_view(arguments.back(), primal, detail::Layout::row_major(primal.shape()));
      marks.push_back(detail::impl_of(arguments.back()).history);
    }
    outputs_ = f(arguments);

    std::vector<Edge> results;
    for (const Tensor& output : outputs_) results.push_back(detail::history_of(output, function));
    graph_ = std::make_shared<Subgraph>(std::move(results), std::move(marks));
    is_tracked_ = inside_recording && graph_->reaches_outside();
    if (is_tracked_) return;
    for (Tensor& output : outputs_) output = output.detach();
  }

  const Tensors& outputs() const { return outputs_; }

  Tensors pull_back(const Tensors& cotangents) const {
    const GradMode mode(prepare(cotangents, outputs_, "a cotangent"));
    return or_zeros_like(graph_->reverse(cotangents, false), primals_);
  }

  Tensors push_forward(const Tensors& tangents) const {
    const GradMode mode(prepare(tangents, primals_, "a tangent"));
    return or_zeros_like(graph_->forward(tangents), outputs_);
  }

 private:
  /// Checks the seeds, and returns whether the derivatives must be recorded for an outer transform.
  bool prepare(const Tensors& seeds, const Tensors& models, const char* what) const {
    if (seeds.size() != models.size()) {
      fail<ValueError>(function_, "got ", seeds.size(), " seeds for ", models.size(), " tensors");
    }
    for (std::size_t i = 0; i < seeds.size(); ++i) {
      detail::check_like(seeds[i], models[i], function_, what);
    }
    return (is_tracked_ && is_grad_enabled()) || detail::is_tracked(detail::inputs_of(seeds));
  }

  static Tensors or_zeros_like(Tensors derivatives, const Tensors& models) {
    for (std::size_t i = 0; i < models.size(); ++i) {
      Tensor& x = derivatives[i];
      x = x.defined() ? detail::unshared(x) : zeros_like(models[i]);
    }
    return derivatives;
  }

  const char* function_;
  Tensors primals_;
  Tensors outputs_;
  std::shared_ptr<const Subgraph> graph_;
  bool is_tracked_;
};

}  // namespace

void Tensor::backward(const std::optional<Tensor>& gradient, BackwardOptions options) const {
  if (!requires_grad()) fail<ValueError>("backward", "the tensor does not require a gradient");
  if (!gradient && (size() != 1 || dtype().is_complex())) {
    fail<ValueError>("backward", "needs a gradient for a ", dtype(), ' ', shape(),
                     " tensor, which is not one real number");
  }
  const GradMode mode(options.create_graph);
  const Tensor seed = gradient ? gradient->astype(dtype(), {.copy = false}) : ones_like(*this);
  detail::check_like(seed, *this, "backward", "the gradient");
  Subgraph({detail::history_of(*this, "backward")}).reverse({seed}, !options.create_graph);
}

VjpResult vjp(const Function& f, const Tensors& primals) {
  const MarkedCall call(f, primals, "vjp");
  return {call.outputs(), [call](const Tensors& cotangents) { return call.pull_back(cotangents); }};
}

JvpResult jvp(const Function& f, const Tensors& primals, const Tensors& tangents) {
  const MarkedCall call(f, primals, "jvp");
  return {call.outputs(), call.push_forward(tangents)};
}

}  // namespace plait
