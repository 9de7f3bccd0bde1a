#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "dispatch/recompute_log.hpp"
#include "dispatch/tape.hpp"

namespace plait::detail {

/// A scope in which this thread's primitives are written down instead of run.
///
/// A trace is in terms of storages: a view is a layout over one and needs no step, and a write is a
/// step whose outputs already exist. Gradients are made of primitives, so they are traced too.
class Trace {
 public:
  struct Entry {
    std::unique_ptr<Primitive> primitive;
    Tensors inputs;
    Tensors outputs;
    bool writes_in_place;
    bool grad_enabled;
    /// Whether it repeats earlier work on purpose, to save memory.
    bool is_recomputed;
  };

  /// The `grad` of a leaf that is older than the trace. The leaf's own is left as it was.
  struct Gradient {
    std::shared_ptr<Node> leaf;
    /// Whether the traced work depends on what the leaf had.
    bool is_read;
    /// What stands for that, if it is read.
    Tensor first;
    Tensor last;
  };

  /// Host state that a replay must take, in this order, and put in `words`.
  struct HostRead {
    HostSource source;
    Array words;
  };

  using StandIn = std::function<Tensor(const Tensor&)>;

  using Storages = std::unordered_map<const Storage*, std::weak_ptr<Storage>>;

  /// For `fuse`, which differentiates the steps and never looks at the tape.
  Trace() : Trace(nullptr) {}
  /// For replay. `stand_in` gives what the trace reads in place of a leaf's gradient.
  explicit Trace(StandIn stand_in);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// The innermost trace of this thread, or null.
  static Trace* current() { return current_; }
  /// A contiguous tensor like `x` that has no elements.
  static Tensor placeholder_like(const Tensor& x);

  void add(const Primitive& primitive, const Inputs& inputs, std::span<const Tensor> outputs,
           bool writes_in_place);
  /// A new placeholder that the traced work makes.
  void add_storage(const std::shared_ptr<Storage>& storage) { made_[storage.get()] = storage; }
  /// The words of all host inputs on one device share a placeholder.
  Tensor add_host_input(const HostSource& source, Device device);
  /// `own` is the leaf's gradient, or null if the caller will only replace the result.
  Tensor& gradient_of(const std::shared_ptr<Node>& leaf, const Tensor* own);

  static bool is_fusing() { return current_ != nullptr && !current_->stand_in_; }
  /// The nodes that were made in the trace have this sequence or more.
  std::uint64_t first_sequence() const { return first_sequence_; }
  const Storages& made() const { return made_; }
  const std::vector<Entry>& steps() const { return steps_; }
  const std::deque<Gradient>& gradients() const { return gradients_; }
  const std::vector<HostRead>& host_reads() const { return host_reads_; }

 private:
  friend void run_untraced(const std::function<void()>& work);

  static inline thread_local Trace* current_ = nullptr;

  Trace* outer_;
  /// Tracing does no work, so recompute logs must not hear of it.
  RecomputeLog::Scope* outer_logs_;
  StandIn stand_in_;
  std::uint64_t first_sequence_ = Node::next_sequence();
  Storages made_;
  std::vector<Entry> steps_;
  std::deque<Gradient> gradients_;
  std::unordered_map<const Node*, Gradient*> gradients_by_leaf_;
  std::vector<HostRead> host_reads_;
};

}  // namespace plait::detail
