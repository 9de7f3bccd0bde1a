#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <tuple>
#include <vector>

#include "ir/opcodes.hpp"

namespace plait::detail {

struct Instruction {
  Op op;
  DType dtype;
  /// The numbers of earlier instructions; -1 past the opcode's arity.
  std::array<int, 3> args{-1, -1, -1};
  std::uint64_t immediate = 0;

  auto key() const { return std::tuple(op, dtype.id(), args, immediate); }
};

/// Straight-line scalar code that is run for each element.
struct Code {
  struct Output {
    DType dtype;
    int value;
    /// In lowered code, the imaginary part of a complex output.
    int imaginary = -1;
  };

  std::vector<DType> inputs;
  /// How many numbers are given at each call, as bits of their compute types.
  int scalar_count = 0;
  std::vector<Instruction> instructions;
  std::vector<Output> outputs;

  bool uses(Op op) const;
  /// Whether it only passes its one input on.
  bool is_identity() const;
};

/// Code that is interned: equal code is one object, which is never destroyed. Sizes and the values
/// of scalars are not part of it, so there are only as many as the source has formulas and dtypes.
class Program : public Code {
 public:
  static const Program* intern(Code code);

  /// The `T` made from this program, such as a back end's compiled form. It is made on first use.
  template <class T>
  T& attachment() const {
    static const std::size_t slot = next_attachment_slot();
    void* existing = attachments_[slot].load(std::memory_order_acquire);
    if (existing == nullptr) [[unlikely]] {
      auto made = std::make_unique<T>(*this);
      if (attachments_[slot].compare_exchange_strong(existing, made.get())) return *made.release();
    }
    return *static_cast<T*>(existing);
  }

 private:
  static constexpr std::size_t max_attachments = 16;

  explicit Program(Code code) : Code(std::move(code)) {}
  static std::size_t next_attachment_slot();

  mutable std::array<std::atomic<void*>, max_attachments> attachments_{};
};

/// The program that reads one input and casts it.
const Program& cast_program(DType from, DType to);

}  // namespace plait::detail
