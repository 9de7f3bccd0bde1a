#include "ir/lower.hpp"

#include <algorithm>

#include "core/dtype.hpp"
#include "ir/builder.hpp"

namespace plait::detail {
namespace {

Code expand(const Code& code) {
  Builder builder("lower", /*expands=*/true);
  Values inputs;
  for (const DType dtype : code.inputs) inputs.push_back(builder.input(dtype));
  const Values values = builder.splice(code, inputs);
  Values outputs;
  for (const Code::Output& output : code.outputs) outputs.push_back(values[output.value]);
  return builder.finish(outputs);
}

bool ignores_sign(Op op) {
  return op == Op::add || op == Op::subtract || op == Op::multiply || op == Op::negative ||
         op == Op::raw_left_shift;
}

bool may_leave_range(Op op, DType dtype) {
  if (dtype == bool_) return op == Op::add;
  return dtype.is_integer() && dtype.itemsize() < 4 &&
         (ignores_sign(op) || op == Op::pow || op == Op::convert);
}

/// Rewrites expanded code in compute types.
class Retyper {
 public:
  Code run(const Code& code, OutputUse use) {
    for (const Instruction& instruction : code.instructions) add(instruction);
    const Values& results = use == OutputUse::stored ? before_narrowing_ : values_;
    Code retyped = builder_.code();
    retyped.inputs = code.inputs;
    retyped.scalar_count = code.scalar_count;
    for (const auto& [dtype, value, imaginary] : code.outputs) {
      retyped.outputs.push_back(
          {dtype, results[value].id(), imaginary < 0 ? -1 : results[imaginary].id()});
    }
    return without_dead_code(std::move(retyped));
  }

 private:
  void add(const Instruction& instruction) {
    const auto& [op, dtype, arg_ids, immediate] = instruction;
    Values args;
    for (int i = 0; i < info(op).arity; ++i) args.push_back(values_[arg_ids[i]]);
    if (op == Op::round_to) {
      before_narrowing_.push_back(args[0]);
      values_.push_back(builder_.emit_basic(op, dtype, args));
      return;
    }
    const Value result = emit(op, compute_type(dtype), args, immediate);
    values_.push_back(may_leave_range(op, dtype) ? wrap(result, dtype) : result);
    before_narrowing_.push_back(dtype == bool_ ? values_.back() : result);
  }

  Value emit(Op op, DType dtype, Values args, std::uint64_t immediate = 0) {
    if (op == Op::convert && compute_type(args[0].dtype()) == dtype) return args[0];
    if (!ignores_sign(op) || dtype.kind() != Kind::signed_integer) {
      return builder_.emit_basic(op, dtype, args, immediate);
    }
    const DType as_unsigned = unsigned_type(dtype.itemsize());
    for (Value& arg : args) arg = bitcast(arg, as_unsigned);
    return bitcast(builder_.emit_basic(op, as_unsigned, args), dtype);
  }

  Value wrap(const Value& x, DType dtype) {
    if (dtype == bool_) return emit(Op::not_equal, uint32, {x, constant_like(x, 0)});
    if (dtype.kind() == Kind::unsigned_integer) return x & iinfo(dtype).max;
    const Value spare_bits = constant_like(x, 32 - iinfo(dtype).bits);
    return emit(Op::raw_left_shift, int32, {x, spare_bits}) >> spare_bits;
  }

  Builder builder_{"lower"};
  Values values_;
  /// Each value before the rounding or wrapping that a store does anyway.
  Values before_narrowing_;
};

Code copy_of_bits(Code identity) {
  const int size = identity.inputs[0].itemsize();
  const DType bits = size == 16 ? complex128 : unsigned_type(size);
  identity.inputs[0] = identity.instructions[0].dtype = identity.outputs[0].dtype = bits;
  return identity;
}

/// Whether the instruction needs no conversion of its operands as they are stored: it changes only
/// the sign of a 16-bit float, or is the arithmetic of `complex64`, whose parts lie side by side.
bool works_as_stored(const Instruction& instruction) {
  const auto is_one_of = [&](auto... ops) { return ((instruction.op == ops) || ...); };
  if (instruction.dtype == complex64)
    return is_one_of(Op::input, Op::negative, Op::add, Op::subtract, Op::multiply);
  return (instruction.dtype == float16 || instruction.dtype == bfloat16) &&
         is_one_of(Op::input, Op::negative, Op::abs, Op::copysign);
}

}  // namespace

Code lower(const Code& code, OutputUse use) {
  const bool copies = use == OutputUse::stored && code.is_identity();
  return Retyper().run(expand(copies ? copy_of_bits(code) : code), use);
}

std::optional<Code> lower_without_widening(const Code& code) {
  if (code.is_identity() && code.inputs[0].itemsize() < 4) return copy_of_bits(code);
  const auto is_uniform = [&](const auto& x) { return x.dtype == code.outputs[0].dtype; };
  if (!code.is_identity() && std::ranges::all_of(code.instructions, works_as_stored) &&
      std::ranges::all_of(code.instructions, is_uniform) &&
      std::ranges::all_of(code.outputs, is_uniform)) {
    return code;
  }
  Code expanded = without_dead_code(expand(code));
  const auto is_byte = [](const auto& x) {
    return x.dtype.itemsize() == 1 && !x.dtype.is_floating();
  };
  if (!std::ranges::all_of(expanded.instructions, is_byte) ||
      !std::ranges::all_of(expanded.outputs, is_byte)) {
    return std::nullopt;
  }
  for (Instruction& instruction : expanded.instructions) {
    if (instruction.op == Op::add && instruction.dtype == bool_) instruction.op = Op::bit_or;
  }
  return expanded;
}

}  // namespace plait::detail
