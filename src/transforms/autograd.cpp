#include "plait/autograd.hpp"

#include "plait/creation.hpp"
#include "transforms/backward_scope.hpp"
#include "transforms/marked_call.hpp"

namespace plait {

using detail::fail;
using detail::MarkedCall;
using detail::Subgraph;

namespace {

struct VjpPullback {
  Tensors operator()(const Tensors& cotangents) const { return call.pull_back(cotangents); }

  MarkedCall call;
};

}  // namespace

void detail::add_pullback(OwnershipWalk& walk, const Function& pullback) {
  if (const auto* own = pullback.target<VjpPullback>()) own->call.add_to(walk);
}

void Tensor::backward(const std::optional<Tensor>& gradient, BackwardOptions options) const {
  if (!requires_grad()) fail<ValueError>("backward", "the tensor does not require a gradient");
  if (!gradient && (size() != 1 || dtype().is_complex())) {
    fail<ValueError>("backward", "needs a gradient for a ", dtype(), ' ', shape(),
                     " tensor, which is not one real number");
  }
  const GradMode mode(options.create_graph);
  const Tensor cotangent = gradient ? gradient->astype(dtype(), {.copy = false}) : ones_like(*this);
  detail::check_like(cotangent, *this, "backward", "the gradient");
  const detail::BackwardScope scope;
  Subgraph({detail::history_of(*this, "backward")}).reverse({cotangent}, !options.create_graph);
  scope.finish();
}

VjpResult vjp(const Function& f, const Tensors& primals) {
  const MarkedCall call(f, primals, "vjp");
  return {call.outputs(), VjpPullback{call}};
}

WithAux<VjpResult> vjp(const FunctionWithAux& f, const Tensors& primals) {
  MarkedCall call(f, primals, "vjp");
  Tensors aux = call.take_aux();
  return {{call.outputs(), VjpPullback{call}}, std::move(aux)};
}

JvpResult jvp(const Function& f, const Tensors& primals, const Tensors& tangents) {
  const MarkedCall call(f, primals, "jvp");
  return {call.outputs(), call.push_forward(tangents)};
}

}  // namespace plait
