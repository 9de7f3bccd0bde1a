// Builds straight-line SSA code, with value numbering (CSE) and dead code elimination.

#include "ir/builder.hpp"

#include <algorithm>

#include "core/dtype.hpp"

namespace plait::detail {

std::uint64_t ScalarBinding::bits(const Scalar& number, const char* function) const {
  std::array<std::uint64_t, 2> element{};
  const DType compute = compute_type(dtype);
  Scalar exact = number;
  if (compute != dtype && (rounded || !dtype.is_floating())) {
    number.store(dtype, element.data(), function);
    exact = Scalar::load(dtype, element.data());
  }
  exact.store(compute, element.data(), function);
  if (dtype == complex64) return imaginary ? element[0] >> 32 : element[0] & 0xFFFFFFFF;
  return element[imaginary ? 1 : 0];
}

Builder& Builder::of(std::span<const Value> values) {
  for (const Value& value : values) {
    if (value.builder_ != nullptr) return *value.builder_;
  }
  throw Error("a formula combines literals only");
}

Value Builder::input(DType dtype) {
  const std::uint64_t number = code_.inputs.size();
  code_.inputs.push_back(dtype);
  if (!expands_ || !dtype.is_complex()) return emit_basic(Op::input, dtype, {}, number);
  const Value real_part = emit_basic(Op::input, real_type(dtype), {}, number);
  return make_complex(real_part, emit_basic(Op::input_imag, real_type(dtype), {}, number));
}

Value Builder::scalar_operand(int operand, DType dtype) {
  return {this, Value::Form::scalar_operand, operand, dtype};
}

Value Builder::constant(const Scalar& number, DType dtype) {
  Value literal(0);
  literal.literal_ = number;
  return strengthen(literal, dtype, false);
}

Value Builder::strengthen(const Value& weak, DType dtype, bool rounded) {
  const Value real_part = strengthen_part(weak, {weak.id(), dtype, rounded, false});
  if (!dtype.is_complex()) return real_part;
  return make_complex(real_part, strengthen_part(weak, {weak.id(), dtype, rounded, true}));
}

Value Builder::strengthen_part(const Value& weak, const ScalarBinding& binding) {
  const DType dtype = real_type(binding.dtype);
  if (weak.form_ == Value::Form::literal) {
    return emit_basic(Op::constant, dtype, {}, binding.bits(weak.literal_, function_));
  }
  bindings_.push_back(binding);
  return emit_basic(Op::scalar, dtype, {}, code_.scalar_count++);
}

Value Builder::emit(Op op, DType dtype, std::span<const Value> args) {
  if ((op == Op::real || op == Op::imag) && instruction(args[0]).op == Op::make_complex) {
    return value(instruction(args[0]).args[op == Op::real ? 0 : 1]);
  }
  if (expands_ && op != Op::make_complex) {
    const bool is_complex = dtype.is_complex() || args.back().dtype().is_complex();
    const auto expand = is_complex ? info(op).expand_complex : info(op).expand;
    if (expand != nullptr) {
      const auto arg = [&](std::size_t i) { return i < args.size() ? args[i] : Value(); };
      const Value expanded = expand({arg(0), arg(1), arg(2), dtype});
      if (expanded.defined()) return expanded;
    }
  }
  return emit_basic(op, dtype, args);
}

Value Builder::emit_basic(Op op, DType dtype, std::span<const Value> args,
                          std::uint64_t immediate) {
  Instruction made{.op = op, .dtype = dtype, .immediate = immediate};
  std::ranges::transform(args, made.args.begin(), &Value::id);
  const auto [entry, is_new] = known_.emplace(made.key(), std::ssize(code_.instructions));
  if (is_new) code_.instructions.push_back(made);
  return value(entry->second);
}

Values Builder::splice(const Code& code, std::span<const Value> inputs) {
  const int first_slot = code_.scalar_count;
  code_.scalar_count += code.scalar_count;
  Values values;
  for (const auto& [op, dtype, arg_ids, immediate] : code.instructions) {
    Values args;
    for (int i = 0; i < info(op).arity; ++i) args.push_back(values[arg_ids[i]]);
    if (op == Op::input) {
      values.push_back(inputs[immediate]);
    } else if (args.empty()) {
      values.push_back(emit_basic(op, dtype, {}, immediate + (op == Op::scalar ? first_slot : 0)));
    } else {
      values.push_back(emit(op, dtype, args));
    }
  }
  return values;
}

Code Builder::finish(const Values& outputs) {
  std::vector<Code::Output> stores;
  for (Value output : outputs) {
    if (output.is_weak()) output = strengthen(output, output.dtype(), true);
    if (expands_ && output.dtype().is_complex()) {
      stores.push_back({output.dtype(), real(output).id(), imag(output).id()});
    } else {
      stores.push_back({output.dtype(), output.id()});
    }
  }
  Code code = code_;
  code.outputs = std::move(stores);
  return without_dead_code(std::move(code));
}

Code without_dead_code(Code code) {
  std::vector<bool> live(code.instructions.size(), false);
  const auto keep = [&](int id) {
    if (id >= 0) live[id] = true;
  };
  for (const Code::Output& output : code.outputs) {
    keep(output.value);
    keep(output.imaginary);
  }
  for (std::size_t id = live.size(); id-- > 0;) {
    if (live[id]) std::ranges::for_each(code.instructions[id].args, keep);
  }

  std::vector<int> new_ids(live.size());
  const auto renumber = [&](int& id) {
    if (id >= 0) id = new_ids[id];
  };
  std::vector<Instruction> kept;
  for (std::size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    new_ids[id] = static_cast<int>(kept.size());
    std::ranges::for_each(kept.emplace_back(code.instructions[id]).args, renumber);
  }
  code.instructions = std::move(kept);
  for (Code::Output& output : code.outputs) {
    renumber(output.value);
    renumber(output.imaginary);
  }
  return code;
}

std::vector<int> drop_unused_inputs(Code& code) {
  std::vector<int> kept;
  code.inputs.clear();
  for (Instruction& instruction : code.instructions) {
    if (instruction.op != Op::input) continue;
    kept.push_back(static_cast<int>(instruction.immediate));
    instruction.immediate = code.inputs.size();
    code.inputs.push_back(instruction.dtype);
  }
  return kept;
}

}  // namespace plait::detail
