#pragma once

#include <map>
#include <span>

#include "ir/program.hpp"
#include "ir/value.hpp"

namespace plait::detail {

/// How a number given at a call becomes one of a program's scalars.
struct ScalarBinding {
  int operand;
  DType dtype;
  /// Round to a narrow `dtype` first, instead of going straight to its compute type.
  bool rounded = false;
  bool imaginary = false;

  /// The bits of `number` in the compute type. Throws if it does not fit `dtype`.
  std::uint64_t bits(const Scalar& number, const char* function) const;
};

/// Writes code. It shares repeated instructions and drops unused ones.
class Builder {
 public:
  /// With `expands`, opcodes are replaced by their expansions as they are emitted.
  explicit Builder(const char* function, bool expands = false)
      : function_(function), expands_(expands) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// The builder of the first of `values` that is no literal.
  static Builder& of(std::span<const Value> values);
  /// The public function that errors name.
  const char* function() const { return function_; }

  /// The element of a new input.
  Value input(DType dtype);
  /// A weak value for the call's operand `operand`, a number whose default dtype is `dtype`.
  Value scalar_operand(int operand, DType dtype);
  /// The element's position in row-major order, as `int64`.
  Value index() { return emit_basic(Op::index, int64, {}); }
  Value constant(const Scalar& number, DType dtype);
  /// Gives a weak value a dtype.
  Value strengthen(const Value& weak, DType dtype, bool rounded);

  /// An instruction, with no promotion or check.
  Value emit(Op op, DType dtype, std::span<const Value> args);
  /// As `emit`, and never expanded.
  Value emit_basic(Op op, DType dtype, std::span<const Value> args, std::uint64_t immediate = 0);
  const Instruction& instruction(const Value& value) const {
    return code_.instructions[value.id()];
  }
  Value value(int id) { return {this, Value::Form::instruction, id, code_.instructions[id].dtype}; }

  /// Emits `code` on these inputs, with new slots for its scalars after those in use. Returns the
  /// value of each of its instructions.
  Values splice(const Code& code, std::span<const Value> inputs);

  /// Everything emitted so far, with no outputs.
  const Code& code() const { return code_; }
  /// The code that stores `outputs`, each in its dtype.
  Code finish(const Values& outputs);
  /// One for each scalar slot that `strengthen` made.
  const std::vector<ScalarBinding>& bindings() const { return bindings_; }

 private:
  Value strengthen_part(const Value& weak, const ScalarBinding& binding);

  const char* function_;
  bool expands_;
  Code code_;
  std::vector<ScalarBinding> bindings_;
  std::map<decltype(Instruction().key()), int> known_;
};

/// `code` without the instructions that no output needs.
Code without_dead_code(Code code);
/// Removes the inputs that `code` never reads. Returns the old numbers of those that stay.
std::vector<int> drop_unused_inputs(Code& code);

}  // namespace plait::detail
