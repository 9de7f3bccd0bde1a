#pragma once

#include <unordered_map>
#include <unordered_set>

#include "dispatch/trace.hpp"
#include "transforms/vmap/batching.hpp"

namespace plait::detail {

/// The work of one example, which is traced and then dispatched for all of them: at once, or into
/// the trace around it.
///
/// A trace is in terms of storages, so views and writes need no rules. A placeholder whose elements
/// differ between the examples gets a *place*, which has them all a fixed distance apart. One that
/// they share simply gets its memory.
class ExampleTrace {
 public:
  struct Place {
    /// It also keeps the address from being used again.
    std::weak_ptr<Storage> placeholder;
    /// A tensor over the storage that has the elements.
    Tensor memory;
    /// In bytes: from an element's offset in the placeholder to the first example's, and from one
    /// example to the next, if there are several.
    std::int64_t shift;
    std::optional<std::int64_t> stride;
  };

  ExampleTrace(std::int64_t size, const char* function) : size_(size), function_(function) {}

  /// What stands for one example of x. It has no history.
  Tensor example_of(const Batched& x);
  /// Lets the work read a placeholder of an earlier trace of the same examples.
  void add_place(const Place& place);
  /// Traces the work, once. Throws `ValueError` if it uses a `grad`.
  Tensors trace(const std::function<Tensors()>& work);
  /// Runs the work, and gives these results of it. Those that `is_summed` flags come as their sums
  /// over the examples. The fewer placeholders are held elsewhere, the sooner memory is freed.
  std::vector<Batched> run(std::vector<Array> results, const Flags& is_summed);
  /// Those of the placeholders that are still held, as by the tape.
  std::vector<Place> places() const;
  /// What the work read of memory that another library may write to.
  const Tensors& borrowed() const { return borrowed_; }

 private:
  struct Step {
    std::unique_ptr<Primitive> primitive;
    std::vector<Array> inputs;
    std::vector<Array> outputs;
    bool writes_in_place;
    bool is_recomputed;
  };
  using Storages = std::unordered_set<const Storage*>;

  void take_steps(const Trace& trace);
  void place_host_reads(const std::vector<Trace::HostRead>& reads);
  void place(const Array& example, const Batched& all);

  bool varies(const Array& array) const { return varying_.contains(array.storage.get()); }
  bool is_summed(const Array& array) const { return summed_.contains(array.storage.get()); }
  bool is_batched(const Step& step) const;
  /// The inputs whose sums serve the step, if its outputs are summed.
  Flags sums_taken_by(const Step& step) const;
  void find_varying();
  void find_summed(const std::vector<Array>& results, const Flags& wants_sum);

  /// All the examples of an array, or their sum. A placeholder gets memory when it is first used.
  Batched resolve(const Array& array);
  Batched at(const Place& place, const Array& array) const;
  void run_shared(const Step& step);
  void run_batched(const Step& step);
  /// Lets a copy of a whole placeholder that nothing else reads take over its place.
  bool elide_copy(const Step& step);
  void forget(Step step);

  std::int64_t size_;
  const char* function_;
  std::vector<Step> steps_;
  Trace::Storages made_;
  std::unordered_map<const Storage*, Place> places_;
  Tensors borrowed_;
  /// The storages whose elements differ between the examples, and those among them of which only
  /// the sum is needed, and held.
  Storages varying_;
  Storages summed_;
};

}  // namespace plait::detail
