#pragma once

// Launch merging: a GPU runs several small kernels as one, since each launch costs more than they
// do.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/scoped_value.hpp"
#include "primitives/primitive.hpp"

namespace plait::detail {

/// Several primitives in *chains*. The parts of a chain run in order, and no chain reads or writes
/// what another writes. The inputs are those of the first part, then of the second, and so on;
/// likewise the outputs. Only `compile` makes one, and only for a `MergingBackend`.
struct Merged final : PrimitiveBase<Merged> {
  /// More would outgrow a block's shared memory.
  static constexpr std::size_t most_parts = 12;

  struct Part {
    bool operator==(const Part&) const = default;

    std::shared_ptr<const Primitive> primitive;
    std::size_t inputs;
    std::size_t outputs;
    /// Whether it continues the chain of the part before it.
    bool follows;
    /// The public functions whose work it does, for `explain`.
    std::string label;
  };

  explicit Merged(std::vector<Part> all)
      : PrimitiveBase(all[0].primitive->function()), parts(std::move(all)) {}

  const char* name() const override { return "Merged"; }
  bool operator==(const Merged&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  std::vector<Part> parts;
};

/// A back end for which `Merged` pays.
class MergingBackend {
 public:
  virtual void run_merged(const Merged& merged, Arrays inputs, Arrays outputs) = 0;

 protected:
  ~MergingBackend() = default;
};

/// Runs the parts of a `Merged` through their usual launchers, and holds back their launches to
/// make them together. A launch that is a chain by itself keeps its blocks. A longer chain gets one
/// block, which does the work of each launch's blocks in turn, with a barrier after each.
///
/// The back end passes it each launch that can be merged, and calls `flush` before any other.
template <class Launch>
class LaunchMerger {
 public:
  LaunchMerger(const LaunchMerger&) = delete;
  LaunchMerger& operator=(const LaunchMerger&) = delete;

  /// The one whose parts this thread is running, or null.
  static LaunchMerger* current() { return current_; }
  /// Whether the part being run is in a longer chain, and so had better take few blocks.
  static bool is_chaining() { return current_ != nullptr && current_->is_chaining_; }

  void run(const Merged& merged, Backend& backend, Arrays inputs, Arrays outputs) {
    const ScopedValue active(current_, this);
    for (auto part = merged.parts.begin(); part != merged.parts.end(); ++part) {
      follows_ = follows_ && part->follows;
      is_chaining_ = part->follows || (part + 1 != merged.parts.end() && part[1].follows);
      part->primitive->run(backend, inputs.first(part->inputs), outputs.first(part->outputs));
      inputs = inputs.subspan(part->inputs);
      outputs = outputs.subspan(part->outputs);
    }
    flush();
  }

  void add(Launch launch, std::int64_t blocks) {
    if (!stages_.empty() &&
        (stages_.size() == Merged::most_parts || !has_room(stages_, launch) ||
         (follows_ && std::max(blocks, stages_.back().blocks) > most_chained_blocks))) {
      flush();
    }
    const bool is_chained = std::exchange(follows_, true) && !stages_.empty();
    std::int64_t first_block = 0;
    if (is_chained) {
      stages_.back().is_chained = true;
      first_block = stages_.back().first_block;
    } else if (!stages_.empty()) {
      first_block = stages_.back().end_block();
    }
    stages_.push_back({std::move(launch), blocks, first_block, is_chained});
  }

  /// Makes the launches that are being held back.
  void flush() {
    const ScopedValue<LaunchMerger*> direct(current_, nullptr);
    if (!stages_.empty()) launch_together(std::exchange(stages_, {}));
  }

  /// Keeps a workspace from being reused while its launches are held back.
  void keep(const Array& array) { kept_.push_back(array.storage); }

 protected:
  struct Stage {
    std::int64_t end_block() const { return first_block + (is_chained ? 1 : blocks); }

    Launch launch;
    std::int64_t blocks;
    /// Where it is in the merged grid.
    std::int64_t first_block;
    bool is_chained;
  };
  using Stages = std::vector<Stage>;

  LaunchMerger() = default;
  ~LaunchMerger() = default;

  /// Whether one kernel can also take this launch's arguments.
  virtual bool has_room(const Stages& stages, const Launch& launch) const = 0;
  virtual void launch_together(Stages stages) = 0;

 private:
  /// Doing more blocks' work in turn takes longer than another launch.
  static constexpr std::int64_t most_chained_blocks = 4;
  static inline thread_local LaunchMerger* current_ = nullptr;

  Stages stages_;
  std::vector<std::shared_ptr<Storage>> kept_;
  /// Whether the next launch must wait for the last one.
  bool follows_ = false;
  bool is_chaining_ = false;
};

}  // namespace plait::detail
