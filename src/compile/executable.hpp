#pragma once

#include <mutex>
#include <string>

#include "compile/arena.hpp"
#include "compile/binding.hpp"
#include "compile/passes/passes.hpp"
#include "core/constant_weights.hpp"

namespace plait::detail::compiler {

/// A schedule after its passes, with the memory and the recordings (on CUDA, graphs) that replay
/// it.
///
/// A recording has fixed addresses, so one is made for each set of addresses that recurs. To make
/// them recur, the slots stay in an arena, and a result's is reused once the caller has dropped
/// it. Devices that cannot record take the slots from their cache at each run.
class Executable {
 public:
  /// The first `changing_inputs` inputs and `changing_results` results are likely to have new
  /// addresses at each run. Executables with the same `arenas` share their memory.
  Executable(Schedule schedule, std::size_t changing_inputs, std::size_t changing_results,
             const char* function, std::shared_ptr<Arenas> arenas = std::make_shared<Arenas>());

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

  /// Steps that are recorded together, or if `runtime` is null run one by one.
  struct Segment {
    std::size_t begin;
    std::size_t end;
    Runtime* runtime;
    /// The buffers whose addresses can change.
    std::vector<int> movable{};
    bool is_prepared = false;
    std::shared_ptr<Recordings> recordings{};
    /// Why the device could not record the steps, which from then on run one by one.
    std::optional<std::string> refusal{};
  };

  void find_externals();
  void find_segments();
  void find_slot_kinds(std::size_t returned);
  /// Moves to the arena of the current streams, if it is not there, and locks that. `entered`
  /// must outlive the lock.
  std::unique_lock<std::recursive_mutex> enter_arena(std::shared_ptr<Arena>& entered);
  Bindings bind(std::span<const Array> inputs);
  void check_borrowed(const Bindings& bindings) const;
  void run_steps(const Segment& segment, const Bindings& bindings) const;
  ConstantWeights::Storages unwritten(const Bindings& bindings) const;
  void replay(Segment& segment, const Bindings& bindings) const;

  const char* function_;
  Schedule schedule_;
  std::size_t traced_steps_;
  MemoryPlan memory_;
  std::size_t slot_bytes_ = 0;
  /// The `Arena::Kind` of each slot.
  std::vector<int> slot_kinds_;
  std::vector<External> externals_;
  /// For each buffer, its position in `externals_`.
  std::vector<int> external_of_;
  std::unordered_map<const Storage*, int> captured_;

  std::once_flag is_materialized_;

  /// The devices that record.
  std::vector<Runtime*> recorders_;
  std::shared_ptr<Arenas> arenas_;

  /// Guards what follows, if anything is recorded. It is locked before the arena is.
  mutable std::recursive_mutex mutex_;
  std::shared_ptr<Arena> arena_;
  /// For each slot; null if its device does not record.
  std::vector<Arena::Place*> places_;
  std::vector<Segment> segments_;
};

}  // namespace plait::detail::compiler
