#pragma once

#include <array>
#include <bit>

#include "backends/cuda/codegen/kernel_spec.hpp"

namespace plait::detail::cuda {

class Bases;

/// What becomes `kernels::Operands`. The lanes run along the innermost axis of `loop`.
struct ProgramOperands {
  const Bases& bases;
  const Loop& loop;
  const ScalarBits& scalars;
};

/// The bytes of a kernel's one parameter: a struct from its `*params.hpp`, or, where the struct's
/// length depends on the configuration, its parts in order.
class Arguments {
 public:
  template <class... Parts>
  explicit Arguments(const Parts&... parts) {
    (append(parts), ...);
  }

  /// Appends a member as it is, after the padding that its alignment needs.
  template <class Member>
  void append(const Member& member) {
    static_assert(std::is_trivially_copyable_v<Member> && sizeof(Member) % 8 == 0);
    if constexpr (alignof(Member) > 8) {
      alignment_ = std::max<std::int64_t>(alignment_, alignof(Member));
      words_.resize(round_up(std::ssize(words_), alignof(Member) / 8));
    }
    for (const std::int64_t word :
         std::bit_cast<std::array<std::int64_t, sizeof(Member) / 8>>(member))
      words_.push_back(word);
  }
  /// Appends a `kernels::Loop`.
  void append(const Loop& loop);
  void append(const ProgramOperands& operands);
  /// Appends another kernel's whole parameter, which has no over-aligned member.
  void append(const Arguments& other) {
    for (const std::int64_t word : other.words_) words_.push_back(word);
  }
  /// Adds the padding that ends a struct with over-aligned members. Call it after the last one.
  void pad_end() { words_.resize(round_up(std::ssize(words_), alignment_ / 8)); }

  const void* data() const { return words_.data(); }
  std::size_t byte_count() const { return 8 * words_.size(); }

 private:
  SmallVector<std::int64_t, 96> words_;
  std::int64_t alignment_ = 8;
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
  Accesses accesses(std::size_t inputs, std::size_t arrays, int lanes, const Loop& loop) const;
  /// The most lanes that keep the widest operand that streams from memory to 16 bytes.
  int widest_lanes(const Loop& loop, std::size_t operands) const;

  std::size_t size() const { return operands_.size(); }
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
