#pragma once

#include <cstring>

#include "backends/cuda/codegen/source.hpp"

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

  /// Fills up a struct that has this alignment.
  void pad_to(std::size_t bytes) {
    while (words_.size() * 8 % bytes != 0) add(0);
  }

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
  /// As `access` for each of a map's arrays, but with vectors for a stride of 2 where possible.
  SmallVector<Access, 16> accesses(std::size_t inputs, std::size_t arrays, int lanes,
                                   const Loop& loop) const;
  /// The most lanes that keep the widest operand that moves along the innermost axis to 16 bytes.
  int widest_lanes(const Loop& loop, std::size_t operands) const;

  /// `Operands` in the generated source, for lanes along the innermost axis of `loop`.
  void add_to(Arguments& arguments, const Loop& loop, const ScalarBits& scalars) const;

  std::int64_t address(std::size_t operand) const { return operands_[operand].address; }
  int itemsize(std::size_t operand) const { return operands_[operand].itemsize; }

 private:
  struct Operand {
    std::int64_t address;
    int itemsize;
    /// Whether its buffer may end right after its last element.
    bool is_foreign = false;
  };

  /// Whether the operand's vectors of `lanes` are aligned when they start `lead` elements early.
  bool is_aligned(std::size_t operand, int lanes, int lead, const Loop& loop,
                  const Loop* outer = nullptr) const;
  /// Whether each element of the next operand comes right after one of this operand.
  bool is_followed_by_next(std::size_t operand, const Loop& loop) const;

  SmallVector<Operand, 8> operands_;
};

/// Whether a position or an offset within the loops, or `extra` past one, needs more than 31 bits.
bool is_wide(std::initializer_list<const Loop*> loops, std::int64_t extra = 0);

}  // namespace plait::detail::cuda
