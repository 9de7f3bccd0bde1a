#pragma once

#include "plait/ownership.hpp"
#include "plait/transforms.hpp"
#include "transforms/autograd_engine.hpp"

namespace plait::detail {

/// A function run on marked aliases of its arguments. Each transform has marks of its own, so
/// nested ones cannot confuse their derivatives.
class MarkedCall {
 public:
  MarkedCall(const Function& f, const Tensors& primals, const char* function);
  /// The auxiliary results are not differentiated, except by an outer transform.
  MarkedCall(const FunctionWithAux& f, const Tensors& primals, const char* function);

  const Tensors& primals() const { return primals_; }
  const Tensors& outputs() const { return outputs_; }
  /// Only the first call gives them.
  Tensors take_aux() { return std::move(aux_); }
  const Subgraph& graph() const { return *graph_; }

  // For both modes, an undefined tensor stands for zeros.

  /// With `is_last`, saved tensors are freed as the pass goes, unless an outer transform needs
  /// them.
  Tensors pull_back(const Tensors& cotangents, bool is_last = false) const;
  Tensors push_forward(const Tensors& tangents) const;
  void add_to(OwnershipWalk& walk) const;

 private:
  /// Checks the incoming derivatives, and returns whether the derivatives must be recorded for an
  /// outer transform.
  bool prepare(const Tensors& incoming, const Tensors& models, const char* what) const;

  const char* function_;
  Tensors primals_;
  Tensors outputs_;
  Tensors aux_;
  std::shared_ptr<const Subgraph> graph_;
  bool is_tracked_;
  bool is_aux_tracked_;
};

}  // namespace plait::detail
