#pragma once

#include "backends/cpu/map/bytecode.hpp"
#include "backends/cpu/runtime/prefetcher.hpp"
#include "backends/cpu/runtime/scratch.hpp"
#include "primitives/map.hpp"

namespace plait::detail::cpu {

/// Runs a plan over runs of elements, a tile at a time, on one thread. Its operands are those of
/// `Map::loop`: the inputs, the outputs, then the index.
class Interpreter {
 public:
  /// `strides` are the operands' steps within a run, and no run is longer than `longest_run`.
  /// Interpreters that take turns on a thread share a `lookahead`, which then does all prefetching.
  Interpreter(const Plan& plan, const ScalarBits& scalars, Arrays inputs, Arrays outputs,
              std::span<const std::int64_t> strides, std::int64_t longest_run,
              Lookahead* lookahead = nullptr);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  /// Computes and stores a run that starts at `offsets`. With `streaming`, a kernel from
  /// `streaming_copy_kernel`, contiguous results bypass the caches.
  void run(const std::int64_t* offsets, std::int64_t length, TileKernel streaming = nullptr);

  /// Computes `n` elements, at most a tile, from the `start`th of a run. Returns those of the first
  /// output, in its compute type.
  const void* evaluate(const std::int64_t* offsets, std::int64_t start, std::int64_t n);

  /// As `evaluate`, and stores the plan's first outputs, which are real, in the arrays given for
  /// them. Each has a kernel in `streaming`, or null.
  void evaluate_and_store(const std::int64_t* offsets, std::int64_t start, std::int64_t n,
                          const TileKernel* streaming);
  /// The tile of an output that was last computed, in its compute type.
  const void* result(std::size_t output) const { return tiles_[plan_.stores[output].value]; }
  /// Must be called when an input that stands still has been written to.
  void forget_inputs() { std::ranges::fill(repeated_, nullptr); }

 private:
  static constexpr int inline_registers = 16;

  std::byte* register_of(int value) const {
    return registers_ + plan_.registers[value] * Plan::register_bytes;
  }
  std::byte* find_registers();
  std::byte* staging() const { return registers_ + plan_.register_count * Plan::register_bytes; }
  std::byte* address(const Array& array, const Plan::Access& access, std::int64_t offset) const;
  void run_step(const Plan::Step& step, std::int64_t n) const;
  /// Runs the steps on one piece of the tile after another, and between them asks for later inputs.
  void run_steps_prefetching(std::int64_t n);
  void move_tiles(std::int64_t elements);
  void load(const Plan::Access& access, const std::int64_t* offsets, std::int64_t start,
            std::int64_t n);
  /// Whether its step may compute straight into the output: no later one reads what was there.
  bool can_write_directly(const Plan::Access& store) const;
  void store(const Plan::Access& access, std::byte* destination, std::int64_t n,
             TileKernel streaming) const;

  const Plan& plan_;
  Arrays inputs_;
  Arrays outputs_;
  std::span<const std::int64_t> strides_;
  /// The most elements that any tile will have.
  std::int64_t width_;
  Lookahead* lookahead_;
  /// Holds the registers of a large plan that cannot have the thread's scratch to itself.
  std::vector<CacheLine> own_registers_;
  std::byte* registers_;
  /// For each value, where its tile is: its register, or the operand's own memory.
  SmallVector<void*, 64> tiles_;
  /// For each load of an input that stands still, the element that fills its register.
  SmallVector<const std::byte*, 8> repeated_;
  /// Where the current tile lies in each large contiguous input.
  struct Stream {
    const std::byte* address;
    std::int64_t element_size;
  };
  SmallVector<Stream, 8> streams_;
  /// The elements of a tile that the steps take at once, or 0 if nothing is prefetched.
  std::int64_t piece_;
  /// The step that stores past the caches, if any.
  const Plan::Step* streamed_step_ = nullptr;
  alignas(64) std::byte inline_storage_[inline_registers * Plan::register_bytes];
};

}  // namespace plait::detail::cpu
