#pragma once

#include <list>
#include <mutex>
#include <string>

#include "compile/passes/passes.hpp"
#include "core/buffer_pool.hpp"
#include "core/reserve.hpp"

namespace plait::detail::compiler {

/// A schedule after its passes, with the memory and the recordings (on CUDA, graphs) that replay
/// it.
///
/// A recording has fixed addresses, so one is made for each set of addresses that recurs. To make
/// them recur, the executable keeps its slots, and reuses a result's once the caller has dropped
/// it. Devices that cannot record take the slots from their cache at each run.
class Executable {
 public:
  /// The first `changing_inputs` inputs and `changing_results` results are likely to have new
  /// addresses at each run.
  Executable(Schedule schedule, std::size_t changing_inputs, std::size_t changing_results,
             const char* function);

  /// The inputs have the traced shapes, strides and aliasing. Throws `ValueError` if distinct
  /// storages overlap where one is written.
  std::vector<Array> run(std::span<const Array> inputs, bool follows_trace = false);

  /// Whether an input can be this many bytes from where it was traced.
  bool can_move(std::size_t input, std::int64_t bytes) const;
  bool captures(const Storage* storage) const { return captured_.contains(storage); }
  /// Whether the storage is captured, and either it or that input is written.
  bool would_confuse(std::size_t input, const Storage* storage) const;
  std::string explain() const;

 private:
  /// What the passes keep of an input or captured buffer.
  struct External {
    int buffer;
    bool is_written = false;
    int widest_element = 1;
    /// The bytes that steps use, if any.
    std::optional<Layout::Extent> bytes{};
  };

  /// Where a buffer is in one run.
  struct Binding {
    std::shared_ptr<Storage> storage;
    std::int64_t shift = 0;
  };
  using Bindings = std::vector<Binding>;

  /// Steps that are recorded together, or if `runtime` is null run one by one.
  struct Segment {
    struct Variant {
      std::vector<std::int64_t> addresses;
      /// Null until these addresses are seen a second time.
      std::unique_ptr<Recording> recording;
    };

    std::size_t begin;
    std::size_t end;
    Runtime* runtime;
    /// The buffers whose addresses can change.
    std::vector<int> movable{};
    std::unique_ptr<BufferPool> pool{};
    /// The most recently used comes first.
    std::list<Variant> variants{};
    /// Why the device could not record the steps, which from then on run one by one.
    std::optional<std::string> refusal{};
  };

  void find_externals();
  void find_segments();
  /// Gives up the slots, the pools, and the recordings that use them.
  void drop_memory();
  void drop_memory_if_idle();
  Bindings bind(std::span<const Array> inputs);
  void check_borrowed(const Bindings& bindings) const;
  void upload_host_reads(const Bindings& bindings) const;
  void run_steps(const Segment& segment, const Bindings& bindings) const;
  std::vector<Array> constant_weights(const Segment& segment, const Bindings& bindings) const;
  void replay(Segment& segment, const Bindings& bindings) const;

  const char* function_;
  Schedule schedule_;
  std::size_t traced_steps_;
  MemoryPlan memory_;
  std::vector<External> externals_;
  /// For each buffer, its position in `externals_`.
  std::vector<int> external_of_;
  std::unordered_map<const Storage*, int> captured_;

  std::once_flag is_materialized_;

  /// Guards what follows, if anything is recorded. An allocation within a run may try it again.
  mutable std::recursive_mutex mutex_;
  bool is_running_ = false;
  std::vector<Segment> segments_;
  /// The stream that the kept memory serves, for each device that records.
  std::unordered_map<Runtime*, void*> streams_;
  std::vector<std::shared_ptr<Storage>> kept_slots_;
  /// Last, since other threads may call it for as long as it exists.
  std::optional<Reserve> reserve_;
};

/// "add + exp": the functions whose work the step does.
std::string name_of(const Step& step);

}  // namespace plait::detail::compiler
