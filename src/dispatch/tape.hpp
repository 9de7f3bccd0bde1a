#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "dispatch/tensor.hpp"
#include "ir/differentiate.hpp"
#include "plait/autograd.hpp"
#include "primitives/primitive.hpp"

namespace plait::detail {

/// The operands of a primitive.
using Inputs = SmallVector<const Tensor*, 4>;

class Hooks;

/// How a primitive is differentiated. Rules are written in public operations, so that their work is
/// itself recorded and differentiates again. An undefined tensor stands for zero.
class Rules {
 public:
  virtual ~Rules() = default;

  /// Calls `save_input` and `save_outputs` for what the other two will read.
  virtual void save(Node& /*node*/) const {}
  /// One gradient for each input, of its shape and dtype; only the `wanted` ones are needed.
  /// The default throws.
  virtual Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const;
  /// As `vjp`, where the gradients of the `kept` inputs go to the user. The pass copies those that
  /// share memory, which a rule may do more cheaply.
  virtual Tensors vjp_to_keep(const Node& node, const Tensors& cotangents, const Flags& wanted,
                              const Flags& /*kept*/) const {
    return vjp(node, cotangents, wanted);
  }
  /// One tangent for each output, of its shape and dtype. The default throws.
  virtual Tensors jvp(const Node& node, const Tensors& tangents) const;
};

/// For primitives whose results never carry a gradient.
inline const Rules no_rules;

/// One recorded primitive, or a leaf that collects a gradient.
class Node : public std::enable_shared_from_this<Node> {
 public:
  /// A leaf.
  Node();
  Node(const Primitive& primitive, const Rules& rules, const Inputs& inputs,
       std::span<const Tensor> outputs);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  bool is_leaf() const { return primitive_ == nullptr; }
  /// Grows with time, so every edge points to a smaller one.
  std::uint64_t sequence() const { return sequence_; }
  /// More than the sequence of every node so far, and at most that of every later one.
  static std::uint64_t next_sequence();
  const Rules& rules() const { return *rules_; }
  template <class P = Primitive>
  const P& primitive() const {
    return static_cast<const P&>(*primitive_);
  }

  /// For each input, where its gradient goes.
  const std::vector<Edge>& edges() const { return edges_; }
  /// For each input, whether it has an edge.
  Flags tracked_inputs() const;
  std::size_t output_count() const { return is_leaf() ? 1 : outputs_.size(); }

  /// The shape and dtype, which are kept even when the elements are not.
  const Array& input_spec(std::size_t i) const { return inputs_[i].array; }
  const Array& output_spec(std::size_t i) const { return outputs_[i].array; }

  void save_input(std::size_t i) { inputs_[i].kept = true; }
  void save_output(std::size_t i) { outputs_[i].kept = true; }
  void save_inputs();
  void save_outputs();
  /// A saved tensor, with the history that it had. Throws if it was freed or overwritten since.
  Tensor input(std::size_t i) const { return restore(inputs_[i], edges_[i]); }
  Tensor output(std::size_t i) const;
  /// Frees the saved tensors.
  void release();
  bool is_released() const { return is_released_; }

  /// Calls `use` on a leaf's gradient, under its lock. A trace has its own version of it.
  template <class Use>
  decltype(auto) with_gradient(const Use& use, bool only_replaces = false) {
    if (Tensor* traced = traced_gradient(only_replaces)) return use(*traced);
    const std::scoped_lock lock(mutex_);
    return use(gradient_);
  }

  /// Keeps other threads from the leaf's gradient, across several calls of `with_gradient`.
  std::unique_lock<std::recursive_mutex> lock_gradient() { return std::unique_lock(mutex_); }

  /// The hooks on the outputs, which are made if `wanted`, or else may be null.
  std::shared_ptr<Hooks> hooks(bool wanted);
  /// A number that only this set of hooks has, or 0 if there is none.
  std::uint64_t hooks_version();

 private:
  struct Saved {
    Array array;
    std::uint64_t version;
    bool kept = false;
  };

  Tensor restore(const Saved& saved, const Edge& history) const;
  Tensor* traced_gradient(bool only_replaces);

  std::uint64_t sequence_;
  std::unique_ptr<Primitive> primitive_;
  const Rules* rules_ = nullptr;
  std::vector<Edge> edges_;
  std::vector<Saved> inputs_;
  std::vector<Saved> outputs_;
  mutable std::recursive_mutex mutex_;
  Tensor gradient_;
  std::shared_ptr<Hooks> hooks_;
  std::atomic<bool> is_released_{false};
};

/// The base of a step that is only put on the tape. Other primitives do its work, and are what a
/// trace holds.
template <class Derived>
class RecordedStep : public Primitive {
 public:
  std::unique_ptr<Primitive> clone() const final {
    return std::make_unique<Derived>(static_cast<const Derived&>(*this));
  }
  const char* name() const final { return "RecordedStep"; }
  bool equals(const Primitive& other) const final { return this == &other; }
  void infer(Arrays, std::size_t, Array&) const final {
    fail<Error>(function(), "is only recorded");
  }
  void run(Backend&, Arrays, Arrays) const final { fail<Error>(function(), "is only recorded"); }

 private:
  friend Derived;
  explicit RecordedStep(const char* function) : Primitive(function) {}
};

/// Whether gradients flow back through the tensor.
inline bool has_history(const TensorImpl& x) { return x.history || (x.base && x.base->history); }

/// Whether work on these inputs must go on the tape.
inline bool is_tracked(const Inputs& inputs) {
  return std::ranges::any_of(inputs, [](const Tensor* x) { return has_history(impl_of(*x)); }) &&
         is_grad_enabled();
}

/// Where x's gradient goes now. A view follows the writes to its base. Throws, naming `function`,
/// if a write that the tape did not see has made the history untrue.
Edge history_of(const Tensor& x, const char* function);

void set_history(const Tensor& x, Edge history);

/// Puts a primitive on the tape as what computed `outputs`.
void record(const Primitive& primitive, const Rules& rules, const Inputs& inputs,
            std::span<const Tensor> outputs);

/// The layout of a view as a region of its base. Throws unless the base is contiguous.
Layout region_in_base(const TensorImpl& view, const char* function);

/// Throws `ValueError`, calling x `what`, unless it has the shape, dtype and device of `model`.
void check_like(const Tensor& x, const Tensor& model, const char* function, const char* what);

}  // namespace plait::detail
