#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <unordered_set>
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

  /// A tensor from outside the trace, as the traced function first found it.
  struct Captured {
    std::weak_ptr<TensorImpl> tensor;
    Edge history;
    bool is_leaf;
  };

  /// A condition on host state that the traced work depends on.
  struct Guard {
    std::function<bool()> holds;
    /// What has happened if it does not hold, such as "a hook was added".
    const char* violation;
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
  /// Tells this thread's trace, if there is one, that the work depends on which tensor x is, and on
  /// whether it requires a gradient.
  static void note_use(const Tensor& x) {
    if (current_ != nullptr) [[unlikely]]
      current_->add_captured(TensorAccess::handle(x));
  }
  void add_guard(Guard guard) { guards_.push_back(std::move(guard)); }
  /// Has each replay call `write`, in its order among the reads of host state.
  void add_host_write(std::function<void()> write);
  /// The value that the traced function has given a host variable so far, if any.
  std::optional<double>& written_value(const void* variable) { return written_values_[variable]; }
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
  const std::vector<Captured>& captured() const { return captured_; }
  const std::vector<Guard>& guards() const { return guards_; }

 private:
  void add_captured(const std::shared_ptr<TensorImpl>& impl);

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
  std::vector<Captured> captured_;
  /// The weak pointers in `captured_` keep these addresses from being used again.
  std::unordered_set<const TensorImpl*> is_captured_;
  std::vector<Guard> guards_;
  std::unordered_map<const void*, std::optional<double>> written_values_;
};

}  // namespace plait::detail
