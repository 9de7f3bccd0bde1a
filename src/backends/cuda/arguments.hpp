#pragma once

#include <cstring>

#include "backends/cuda/source.hpp"

namespace plait::detail::cuda {

/// A kernel's one parameter, a struct of 64-bit words, written in the order of its fields.
class Arguments {
 public:
  Arguments() = default;
  /// The fields of a struct that has the kernel's own layout.
  template <class Fields>
  explicit Arguments(const Fields& fields) : words_(sizeof fields / 8, 0) {
    static_assert(std::is_trivially_copyable_v<Fields> && sizeof fields % 8 == 0);
    std::memcpy(words_.data(), &fields, sizeof fields);
  }

  void add(std::int64_t word) { words_.push_back(word); }
  void add_pointer(const volatile void* pointer) { add(reinterpret_cast<std::intptr_t>(pointer)); }
  /// `Loop` in `prelude.cuh`.
  void add_loop(const Loop& loop);

  const void* data() const { return words_.data(); }

 private:
  SmallVector<std::int64_t, 96> words_;
};

/// Where the operands of a loop start, in the loop's order.
class Bases {
 public:
  /// After the arrays comes the element's index, if `with_index`.
  Bases(Arrays inputs, Arrays outputs, bool with_index);

  /// The bases at a step of the loop.
  Bases moved(const Loop& loop, int axis, std::int64_t steps) const;

  /// How an operand's lanes lie in `loop`'s innermost axis, when it also moves through `outer`.
  Access access(std::size_t operand, int lanes, const Loop& loop,
                const Loop* outer = nullptr) const;
  /// The most lanes that keep the widest operand that moves along the innermost axis to 16 bytes.
  int widest_lanes(const Loop& loop, std::size_t operands) const;

  /// `Operands` in the generated source, for lanes along the innermost axis of `loop`.
  void add_to(Arguments& arguments, const Loop& loop, const ScalarBits& scalars) const;

  std::int64_t address(std::size_t operand) const { return operands_[operand].address; }

 private:
  struct Operand {
    std::int64_t address;
    int itemsize;
  };
  SmallVector<Operand, 8> operands_;
};

/// The loop whose innermost steps are vectors of `lanes` elements, which must divide that axis.
Loop in_vectors(Loop loop, int lanes);

/// Whether a position or an offset within the loops, or `extra` past one, needs more than 31 bits.
bool is_wide(std::initializer_list<const Loop*> loops, std::int64_t extra = 0);

}  // namespace plait::detail::cuda
