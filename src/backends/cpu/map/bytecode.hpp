#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/simd/simd.hpp"
#include "ir/lower.hpp"

namespace plait::detail::cpu {

/// A lowered program as calls of tile kernels on a few *registers*: buffers that hold one tile of a
/// value and stay in the L1 cache.
struct Plan {
  static constexpr std::size_t register_bytes = 2048;

  /// An operand in memory, or one part of a complex one.
  struct Access {
    /// Its number among the inputs, or among the outputs.
    int operand;
    int value;
    /// The bytes of what is accessed, and of a whole element.
    int size;
    int element_size;
    /// Bytes from the element's start.
    int offset;
    /// The bytes of the value in its compute type.
    int value_size;
    /// Between the storage type and the compute type, if they differ.
    TileKernel convert;
    /// Whether a load's value is stored as it is.
    bool is_stored = false;
    /// Whether a step computes a store's value, for no earlier store. It may then write in place.
    bool has_own_step = false;
    /// The number of the last step that reads a load's value, or that computes a store's.
    int last_step = -1;
  };

  /// A value that is the same for every element: a constant's bits, or a scalar's slot.
  struct Uniform {
    int value;
    int size;
    bool is_scalar;
    std::uint64_t immediate;
  };

  struct Step {
    TileKernel kernel;
    int result;
    std::array<int, 3> operands;
  };

  Plan(const Program& program, OutputUse use);

  std::vector<Uniform> uniforms;
  /// Steps that depend only on uniforms, and so run once.
  std::vector<Step> uniform_steps;
  std::vector<Access> loads;
  /// The value that holds the element's index, or -1.
  int index_value = -1;
  std::vector<Step> steps;
  std::vector<Access> stores;
  /// The last step's kernel with stores that bypass the caches, or null.
  TileKernel streaming_last_step = nullptr;
  /// If all the work is one kernel from inputs to an output as they are stored, those inputs.
  std::optional<std::array<int, 3>> direct_inputs;

  /// The values that are loaded, stored or the index, each once, with their sizes. Only these
  /// need a whole tile: the rest are uniform, or used up by the steps.
  std::vector<std::pair<int, int>> whole_tiles;
  /// For each value, its register.
  std::vector<int> registers;
  int register_count = 0;
  /// The elements that a register holds of the widest value.
  std::int64_t tile = 0;
};

/// The plan for one use, as an attachment of a program.
template <OutputUse use>
struct PlanFor : Plan {
  explicit PlanFor(const Program& program) : Plan(program, use) {}
};

/// The kernel of an opcode in lowered code. Throws if there is none.
TileKernel find_kernel(Op op, DType operand, DType result);

}  // namespace plait::detail::cpu
