#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/simd/simd_pairs.hpp"
#include "ir/lower.hpp"

namespace plait::detail::cpu {

/// A lowered program as register-based bytecode. Each instruction is a call of a tile kernel, and
/// each *register* is a buffer that holds one tile of a value and stays in the L1 cache.
struct Bytecode {
  static constexpr std::size_t register_bytes = 2048;

  /// An operand in memory, or one part of a complex one.
  struct Access {
    /// Its number among the inputs, or among the outputs.
    int operand;
    int value;
    /// The size in bytes of the accessed part, and of a whole element.
    int size;
    int element_size;
    /// Bytes from the element's start.
    int offset;
    /// The bytes of the value in its compute type.
    int value_size;
    /// Converts between the storage type and the compute type. It is null if they are the same.
    TileKernel convert;
    /// Whether a load's value is stored as it is.
    bool is_stored = false;
    /// Whether a call computes this store's value and no earlier store has the same value. The call
    /// may then write straight into the output.
    bool has_own_call = false;
    /// The number of the last call that reads a load's value, or that computes a store's.
    int last_call = -1;
    /// If both parts of a complex input are loaded, the other's value.
    int other_part = -1;
  };

  /// A value that is the same for every element: a constant's bits, or a scalar's slot.
  struct Uniform {
    int value;
    int size;
    bool is_scalar;
    std::uint64_t immediate;
  };

  /// A set of *branches*. Bits 2i and 2i + 1 stand for the two sides of condition number i.
  using Branches = std::uint32_t;

  /// What only some calls have. It lies apart, since bytecode is kept for good.
  struct Extras {
    /// Either of these runs in place of the kernel: one with a fourth operand, or one with terms.
    WideKernel wide = nullptr;
    SeriesKernel series = nullptr;
    int fourth = -1;
    std::vector<double> terms;
    /// A tile may skip the call if none of its elements takes one of these.
    Branches within = 0;
    /// If the result is the condition of two branches, the bit of the one where it is false.
    Branches decides = 0;
  };

  struct Call {
    /// `tile_of(value)` is where that value lies.
    template <class TileOf>
    [[gnu::always_inline]] void run(const TileOf& tile_of, std::size_t n) const {
      const auto [a, b, c] = operands;
      if (is_wide()) {
        return extras->wide(tile_of(result), tile_of(a), tile_of(b), tile_of(c),
                            tile_of(extras->fourth), n);
      }
      if (is_series()) return extras->series(tile_of(result), tile_of(a), extras->terms, n);
      kernel(tile_of(result), tile_of(a), tile_of(b), tile_of(c), n);
    }

    /// The values that it reads, with repeats.
    std::array<int, 4> reads() const {
      return {operands[0], operands[1], operands[2], is_wide() ? extras->fourth : operands[0]};
    }
    /// Its rough time, in additions.
    int cost() const;

    bool is_wide() const { return extras && extras->wide != nullptr; }
    bool is_series() const { return extras && extras->series != nullptr; }
    Branches within() const { return extras ? extras->within : 0; }
    Branches decides() const { return extras ? extras->decides : 0; }
    /// Its extras, which are made on first use.
    Extras& extend() { return *(extras ? extras : extras = std::make_unique<Extras>()); }

    TileKernel kernel;
    int result;
    std::array<int, 3> operands;
    std::unique_ptr<Extras> extras{};
  };

  /// Unless it `optimizes`, each call is one opcode of the lowered program.
  Bytecode(const Program& program, OutputUse use, bool optimizes = true);

  /// Whether values keep the size that they are stored in, rather than widen to a compute type.
  bool is_narrow = false;
  std::vector<Uniform> uniforms;
  /// Calls that depend only on uniforms, and so run once.
  std::vector<Call> uniform_calls;
  std::vector<Access> loads;
  /// The value that holds the element's index, or -1.
  int index_value = -1;
  std::vector<Call> calls;
  std::vector<Access> stores;
  /// The last call's kernel with stores that bypass the caches, or null.
  TileKernel streaming_last_call = nullptr;
  /// If the whole program is one call that needs no conversion, the inputs that it reads.
  std::optional<std::array<int, 3>> direct_inputs;

  /// The values that are loaded, stored or the index, each listed once with its size. Only these
  /// need a whole tile, since the others are uniform or are consumed by the calls.
  std::vector<std::pair<int, int>> whole_tiles;
  /// For each value, its register.
  std::vector<int> registers;
  int register_count = 0;
  /// The elements that a register holds of the widest value.
  std::int64_t tile = 0;
  /// The sum of the calls' costs.
  std::int64_t cost = 0;
};

/// The bytecode for one use of the outputs, in the form that `Program::attachment` caches.
template <OutputUse use>
struct BytecodeFor : Bytecode {
  explicit BytecodeFor(const Program& program) : Bytecode(program, use) {}
};

/// The kernel of an opcode in lowered code. Throws if there is none.
TileKernel find_kernel(Op op, DType operand, DType result);

}  // namespace plait::detail::cpu
