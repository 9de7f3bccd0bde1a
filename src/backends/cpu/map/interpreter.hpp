#pragma once

#include "backends/cpu/map/bytecode.hpp"
#include "backends/cpu/runtime/extensions.hpp"
#include "backends/cpu/runtime/prefetcher.hpp"
#include "backends/cpu/runtime/scratch.hpp"
#include "core/loop.hpp"
#include "primitives/map.hpp"

namespace plait::detail::cpu {

/// Runs bytecode over runs of elements, a tile at a time, on one thread. Its operands are those of
/// `Map::loop`: the inputs, the outputs, then the index.
class Interpreter {
 public:
  /// `strides` are the operands' strides within a run, and no run is longer than `longest_run`.
  /// Interpreters that take turns on a thread share a `prefetcher`, which then does all
  /// prefetching.
  Interpreter(const Bytecode& bytecode, const ScalarBits& scalars, Arrays inputs, Arrays outputs,
              std::span<const std::int64_t> strides, std::int64_t longest_run,
              Prefetcher* prefetcher = nullptr);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  /// Makes a run consist of rows of `columns` elements, at most a tile, so that short rows share
  /// the cost of a call. Positions and lengths must then be of whole rows. Operands whose rows do
  /// not follow each other are gathered or scattered; those of the index must.
  void join_rows(std::int64_t columns, std::span<const std::int64_t> row_strides);

  /// Whether `join_rows` suits the loop's two innermost axes. The rows of the operands from
  /// `first_unbroken` on must follow each other.
  static bool joins_rows(const Bytecode& bytecode, const Loop& loop, std::size_t first_unbroken);

  /// Whether its prefetches make it faster than one plain loop over these inputs.
  static bool outruns_plain_loop(const Bytecode& bytecode, Arrays inputs, std::int64_t longest_run);

  /// Computes and stores a run that starts at `offsets`. With `streaming`, a kernel from
  /// `streaming_copy_kernel`, contiguous results bypass the caches.
  void run(const std::int64_t* offsets, std::int64_t length, TileKernel streaming = nullptr);

  /// Computes `n` elements, at most a tile, starting at position `start` of a run. Returns the
  /// first output's elements in its compute type.
  const void* evaluate(const std::int64_t* offsets, std::int64_t start, std::int64_t n);

  /// Evaluates, and then stores the leading outputs in the arrays that were given for them. They
  /// must not be complex. `streaming` has a streaming copy kernel, or null, for each.
  void evaluate_and_store(const std::int64_t* offsets, std::int64_t start, std::int64_t n,
                          const TileKernel* streaming);
  /// The tile of an output that was last computed, in its compute type.
  const void* result(std::size_t output) const { return tiles_[bytecode_.stores[output].value]; }
  /// Must be called after a write to a broadcast input, whose value is otherwise kept in a
  /// register.
  void forget_inputs() { std::ranges::fill(repeated_, nullptr); }

 private:
  static constexpr int inline_registers = 16;

  std::byte* register_of(int value) const {
    return registers_ + bytecode_.registers[value] * Bytecode::register_bytes;
  }
  std::byte* find_registers();
  std::byte* staging() const {
    return registers_ + bytecode_.register_count * Bytecode::register_bytes;
  }
  std::byte* address(const Array& array, const Bytecode::Access& access, std::int64_t offset) const;
  void run_call(const Bytecode::Call& call, std::int64_t n) const;
  /// Runs the calls that the tile needs, and `between()` before each.
  template <class Between>
  void run_calls(std::int64_t n, const Between& between) const;
  /// Runs the calls on one piece of the tile after another, and prefetches later input between
  /// them.
  void run_calls_prefetching(std::int64_t n);
  void move_tiles(std::int64_t elements);
  void load(const Bytecode::Access& access, const std::int64_t* offsets, std::int64_t start,
            std::int64_t n);
  void gather(const Bytecode::Access& access, const std::int64_t* offsets, std::int64_t start,
              std::int64_t n);
  /// Whether the store's call may write straight into the output, because no later call reads an
  /// input that lies there.
  bool can_write_directly(const Bytecode::Access& store) const;
  void store(const Bytecode::Access& access, std::byte* destination, std::int64_t n,
             TileKernel streaming) const;

  /// Whether an operand has joined rows that do not follow each other.
  bool has_broken_rows(std::size_t operand) const {
    return columns_ > 0 && row_strides_[operand] != strides_[operand] * columns_;
  }
  void scatter(const Bytecode::Access& access, std::byte* destination, std::int64_t n) const;

  const Bytecode& bytecode_;
  Arrays inputs_;
  Arrays outputs_;
  std::span<const std::int64_t> strides_;
  /// These are set by `join_rows`.
  std::span<const std::int64_t> row_strides_;
  std::int64_t columns_ = 0;
  /// For each store, whether `run` lets its call write the output. It is filled on first use.
  SmallVector<bool, 8> is_direct_;
  /// The most elements that any tile will have.
  std::int64_t width_;
  Prefetcher* prefetcher_;
  /// Holds the registers of large bytecode when another user may have the thread's scratch memory.
  std::vector<CacheLine> own_registers_;
  std::byte* registers_;
  /// For each value, where its tile is: its register, or the operand's own memory.
  SmallVector<void*, 64> tiles_;
  /// For each load of a broadcast input, the address of the element that fills its register.
  SmallVector<const std::byte*, 8> repeated_;
  /// Where the current tile lies in each large contiguous operand. Outputs come first.
  struct Stream {
    const std::byte* address;
    std::int64_t element_size;
  };
  SmallVector<Stream, 8> streams_;
  std::size_t output_streams_ = 0;
  bool prefetches_near_ = has_eager_prefetchers();
  /// How many elements of a tile the calls process at a time, or 0 if nothing is prefetched.
  std::int64_t piece_;
  /// The call that uses non-temporal stores, if any.
  const Bytecode::Call* streamed_call_ = nullptr;
  alignas(64) std::byte inline_storage_[inline_registers * Bytecode::register_bytes];
};

}  // namespace plait::detail::cpu
