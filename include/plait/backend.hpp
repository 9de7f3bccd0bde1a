#pragma once

// Devices of a user's own. Unlike the rest of Plait, this may change from one release to the next,
// and `version` then does.

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/dtype.hpp"
#include "plait/runtime.hpp"
#include "plait/shape.hpp"

#pragma GCC visibility push(default)
namespace plait {
namespace backend {

/// Of this interface. `register_backend` refuses a device that was compiled for another.
inline constexpr int version = 1;

/// The elements that a kernel reads or writes as it loops over a shape. That at a position is
/// `offset` and the sum of each coordinate times its stride into the buffer, counting elements.
struct Operand {
  void* buffer;
  DType dtype;
  std::int64_t offset;
  /// One for each axis of the shape. It is 0 along a broadcast or a reduction, and may be negative.
  Strides strides;
};

/// One step of a program. docs/extending.md lists the opcodes.
struct Instruction {
  std::string_view opcode;
  /// Of the result: a float or an integer of 32 or 64 bits. That of `round_to` is the narrow
  /// float that its `float32` result is rounded to.
  DType dtype;
  /// The numbers of earlier instructions, and then -1.
  std::array<int, 3> operands;
  /// The number of an input or a scalar, or the bits of a constant.
  std::uint64_t immediate;
};

/// Straight-line code for one position. Equal programs are one object, which is never destroyed, so
/// its address can be the key of its compiled form.
struct Program {
  /// The instructions whose values are cast to an output's dtype and stored.
  struct Result {
    int value;
    /// -1 unless the output is complex.
    int imaginary;
  };

  std::vector<Instruction> instructions;
  std::vector<Result> results;
};

/// Runs a program at each position of `shape`. An output may be exactly one of the inputs.
struct Map {
  const Program& program;
  /// The bits of the numbers that `scalar` reads.
  std::span<const std::uint64_t> scalars;
  Shape shape;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
};

/// Multiplies a by b at each position of `batch`. Each operand has two more strides, for its rows
/// and columns. Floats of 16 bits add up in `float32`.
struct Matmul {
  Shape batch;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  Operand a;
  Operand b;
  Operand result;
};

/// Pairs an element of `dense` with one of `picked` at each position of `shape`. Each index moves
/// the latter along an axis.
struct Selection {
  struct Index {
    /// They are `int64`.
    Operand values;
    /// Of the axis.
    std::int64_t size;
    std::int64_t stride;
    /// What is added to a negative index, before it is checked against the size.
    std::int64_t wrap;
  };

  Shape shape;
  Operand picked;
  Operand dense;
  std::vector<Index> indices;
};

/// An index that is outside its axis, as it was given. Nothing is read or written there.
struct Fault {
  std::int64_t index;
  std::int64_t size;
};

/// Contiguous rows, of a float or an integer of 32 or 64 bits.
struct Rows {
  std::int64_t count;
  std::int64_t length;
  Operand input;
  Operand output;
};

/// A device with one queue. It needs the functions up to `download`. A function of Plait's that
/// needs a kernel that is left out throws `ValueError` and names it. Kernels never get empty work,
/// and may be called from several threads.
///
/// `combine` is the opcode `add`, `multiply`, `minimum` or `maximum`.
struct Definition {
  /// The device's name: letters, digits and underscores.
  std::string type{};
  std::function<DeviceInfo()> info{};
  /// A buffer, which only this device need understand, or null if there is no room.
  std::function<void*(std::size_t bytes)> allocate{};
  /// It must not throw.
  std::function<void(void* buffer)> deallocate{};
  /// `source` may be reused on return.
  std::function<void(const void* source, void* buffer, std::size_t offset, std::size_t bytes)>
      upload{};
  /// It waits for the work before it.
  std::function<void(void* buffer, std::size_t offset, std::size_t bytes, void* destination)>
      download{};
  /// Waits for all work, if kernels return before theirs is done.
  std::function<void()> synchronize{};

  std::function<void(const Map&)> map{};
  /// Combines the program's values at the positions that share an element of the one output.
  std::function<void(const Map& terms, std::string_view combine)> reduce{};
  std::function<void(const Matmul&)> matmul{};
  /// Copies the picked elements to the dense ones.
  std::function<std::optional<Fault>(const Selection&)> gather{};
  /// Combines the dense elements with the picked ones, or replaces those if `combine` is empty.
  std::function<std::optional<Fault>(const Selection&, std::string_view combine)> scatter{};
  /// Combines each element with all before it in its row.
  std::function<void(const Rows&, std::string_view combine)> scan{};
  /// The `int64` positions that put each row in order, equal elements in theirs. NaN ranks above
  /// every number.
  std::function<void(const Rows&, bool is_descending)> argsort{};

  /// Whether it has `float64` and `complex128`.
  bool has_float64 = true;
  /// Whether buffers are addresses, as `Tensor::data` and `custom_op` need.
  bool has_addresses = false;
};

}  // namespace backend

/// Adds a device, for as long as the process lasts. Throws `ValueError` if its name is taken or
/// malformed, a function that it needs is missing, or it was compiled for another version.
Device register_backend(backend::Definition definition, int version = backend::version);

}  // namespace plait
#pragma GCC visibility pop
