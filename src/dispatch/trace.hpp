#pragma once

#include <memory>
#include <vector>

#include "dispatch/tape.hpp"

namespace plait::detail {

/// A scope in which this thread's primitives are written down instead of run.
///
/// A trace is in terms of storages: a view is a layout over one and needs no step, and a write is a
/// step whose outputs already exist. Gradients are made of primitives, so they are traced too.
class Trace {
 public:
  struct Step {
    std::unique_ptr<Primitive> primitive;
    Tensors inputs;
    Tensors outputs;
    bool writes_in_place;
    bool grad_enabled;
  };

  Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// The innermost trace of this thread, or null.
  static Trace* current() { return current_; }
  /// A contiguous tensor like `x` that has no elements.
  static Tensor placeholder_like(const Tensor& x);

  void add(const Primitive& primitive, const Inputs& inputs, std::span<const Tensor> outputs,
           bool writes_in_place);
  const std::vector<Step>& steps() const { return steps_; }

 private:
  static inline thread_local Trace* current_ = nullptr;

  Trace* outer_;
  std::vector<Step> steps_;
};

}  // namespace plait::detail
