// Compiles a lowered program to bytecode: instruction selection, peephole optimizations, and then
// linear-scan register allocation.

#include "backends/cpu/map/bytecode.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "backends/cpu/map/peephole.hpp"
#include "core/dtype.hpp"

namespace plait::detail::cpu {
namespace {

Bytecode::Access access(int operand, int value, DType dtype, bool imaginary,
                        TileKernel (*kernel)(DType)) {
  const DType part = real_type(dtype);
  return {.operand = operand,
          .value = value,
          .size = part.itemsize(),
          .element_size = dtype.itemsize(),
          .offset = imaginary ? part.itemsize() : 0,
          .value_size = compute_type(part).itemsize(),
          .convert = kernel(part)};
}

/// For a value that is computed in the type that it is stored in.
Bytecode::Access narrow_access(int operand, int value, DType dtype, TileKernel convert) {
  const int size = dtype.itemsize();
  return {.operand = operand,
          .value = value,
          .size = size,
          .element_size = size,
          .offset = 0,
          .value_size = size,
          .convert = convert};
}

/// Turns instructions into the bytecode's loads and calls.
class Translator {
 public:
  Translator(const Code& code, Bytecode& bytecode) : code_(code), bytecode_(bytecode) {}

  void add(const Instruction& instruction) {
    const auto& [op, dtype, args, immediate] = instruction;
    const int arity = info(op).arity;
    const DType last = arity > 0 ? code_.instructions[args[arity - 1]].dtype : dtype;
    const DType operand = bytecode_.is_narrow ? last : compute_type(last);
    const bool keeps_bits =
        op == Op::bitcast || (op == Op::convert && !operand.is_floating() && !dtype.is_floating() &&
                              operand.itemsize() == dtype.itemsize());
    if (keeps_bits) {
      values_.push_back(values_[args[0]]);
    } else if (op == Op::round_to) {
      const int stored = add_call(store_kernel(dtype), {values_[args[0]]});
      values_.push_back(add_call(load_kernel(dtype), {stored}));
    } else if (arity > 0) {
      std::vector<int> operands(arity);
      for (int i = 0; i < arity; ++i) operands[i] = values_[args[i]];
      values_.push_back(add_call(find_kernel(op, operand, dtype), operands));
    } else {
      values_.push_back(add_source(instruction));
    }
  }

  int value_of(int instruction) const { return values_[instruction]; }
  std::size_t value_count() const { return is_uniform_.size(); }

 private:
  int new_value(bool is_uniform) {
    is_uniform_.push_back(is_uniform);
    return static_cast<int>(is_uniform_.size()) - 1;
  }

  int add_source(const Instruction& source) {
    const bool is_uniform = source.op == Op::constant || source.op == Op::scalar;
    const int value = new_value(is_uniform);
    if (is_uniform) {
      bytecode_.uniforms.push_back(
          {value, source.dtype.itemsize(), source.op == Op::scalar, source.immediate});
    } else if (source.op == Op::index) {
      bytecode_.index_value = value;
    } else if (bytecode_.is_narrow) {
      bytecode_.loads.push_back(narrow_access(static_cast<int>(source.immediate), value,
                                              source.dtype,
                                              source.dtype == bool_ ? truth_kernel() : nullptr));
    } else {
      bytecode_.loads.push_back(access(static_cast<int>(source.immediate), value,
                                       code_.inputs[source.immediate], source.op == Op::input_imag,
                                       load_kernel));
    }
    return value;
  }

  int add_call(TileKernel kernel, std::vector<int> operands) {
    const bool is_uniform =
        std::ranges::all_of(operands, [&](int value) { return is_uniform_[value]; });
    operands.resize(3, operands[0]);
    const int result = new_value(is_uniform);
    (is_uniform ? bytecode_.uniform_calls : bytecode_.calls)
        .push_back({kernel, result, {operands[0], operands[1], operands[2]}});
    return result;
  }

  const Code& code_;
  Bytecode& bytecode_;
  /// For each instruction.
  std::vector<int> values_;
  /// For each value.
  std::vector<bool> is_uniform_;
};

/// Intermediate results share registers, each of which is freed after its value's last use. Loaded,
/// stored and uniform values keep registers of their own.
void assign_registers(Bytecode& bytecode, std::size_t value_count) {
  constexpr int forever = -1;
  std::vector<int> last_use(value_count, forever);
  for (int i = 0; i < std::ssize(bytecode.calls); ++i) {
    last_use[bytecode.calls[i].result] = i;
    for (const int value : bytecode.calls[i].reads()) {
      if (last_use[value] != forever) last_use[value] = i;
    }
  }
  for (const Bytecode::Access& store : bytecode.stores) last_use[store.value] = forever;
  bytecode.registers.resize(value_count);
  const auto keep = [&](int value) { bytecode.registers[value] = bytecode.register_count++; };
  for (const Bytecode::Uniform& uniform : bytecode.uniforms) keep(uniform.value);
  for (const Bytecode::Call& call : bytecode.uniform_calls) keep(call.result);
  for (const Bytecode::Access& load : bytecode.loads) keep(load.value);
  if (bytecode.index_value >= 0) keep(bytecode.index_value);
  for (const Bytecode::Call& call : bytecode.calls) {
    if (last_use[call.result] == forever) keep(call.result);
  }

  std::vector<int> free;
  for (int i = 0; i < std::ssize(bytecode.calls); ++i) {
    if (last_use[bytecode.calls[i].result] != forever) {
      if (free.empty()) free.push_back(bytecode.register_count++);
      bytecode.registers[bytecode.calls[i].result] = free.back();
      free.pop_back();
    }
    for (const int value : bytecode.calls[i].reads()) {
      if (last_use[value] != i) continue;
      free.push_back(bytecode.registers[value]);
      last_use[value] = forever;
    }
  }
}

std::vector<std::pair<int, int>> whole_tiles_of(const Bytecode& bytecode) {
  std::map<int, int> sizes;
  for (const Bytecode::Access& load : bytecode.loads) sizes[load.value] = load.value_size;
  for (const Bytecode::Access& store : bytecode.stores) sizes[store.value] = store.value_size;
  if (bytecode.index_value >= 0) sizes[bytecode.index_value] = sizeof(std::int64_t);
  return {sizes.begin(), sizes.end()};
}

}  // namespace

TileKernel find_kernel(Op op, DType operand, DType result) {
  if (op == Op::convert) return convert_kernel(operand, result);
  if (const TileKernel kernel = arithmetic_kernel(op, operand)) return kernel;
  if (const TileKernel kernel = math_kernel(op, operand)) return kernel;
  fail<TypeError>(info(op).name, "the CPU has no kernel for ", operand);
}

int Bytecode::Call::cost() const {
  constexpr int elementary_function_cost = 6;
  static const auto& elementary = *[] {
    auto* kernels = new std::set<TileKernel>();
    for (int op = 0; op < static_cast<int>(Op::count); ++op) {
      for (const DType dtype : {float32, float64})
        kernels->insert(math_kernel(static_cast<Op>(op), dtype));
    }
    return kernels;
  }();
  if (is_series()) return 1 + static_cast<int>(extras->terms.size()) / 2;
  return elementary.contains(kernel) ? elementary_function_cost : 1;
}

Bytecode::Bytecode(const Program& program, OutputUse use, bool optimizes) {
  std::optional<Code> narrow;
  if (use == OutputUse::stored) narrow = lower_without_widening(program);
  is_narrow = narrow.has_value();
  const Code code = narrow ? *std::move(narrow) : lower(program, use);
  Translator translator(code, *this);
  int widest = is_narrow ? 1 : 4;
  for (const Instruction& instruction : code.instructions) {
    translator.add(instruction);
    widest = std::max(widest, instruction.dtype.itemsize());
  }
  for (int i = 0; i < std::ssize(code.outputs); ++i) {
    const auto& [dtype, value, imaginary] = code.outputs[i];
    stores.push_back(is_narrow ? narrow_access(i, translator.value_of(value), dtype, nullptr)
                               : access(i, translator.value_of(value), dtype, false, store_kernel));
    if (imaginary >= 0)
      stores.push_back(access(i, translator.value_of(imaginary), dtype, true, store_kernel));
  }
  for (Access& load : loads) {
    load.is_stored = std::ranges::find(stores, load.value, &Access::value) != stores.end();
    for (const Access& other : loads) {
      if (other.operand == load.operand && other.offset != load.offset)
        load.other_part = other.value;
    }
  }
  // Complex numbers are as wide in memory as both their parts.
  for (const Access& load : loads) widest = std::max(widest, load.element_size);
  tile = static_cast<std::int64_t>(register_bytes) / widest;
  if (optimizes) run_peephole_optimizations(*this, use);
  for (Access& store : stores) {
    store.has_own_call = std::ranges::find(calls, store.value, &Call::result) != calls.end() &&
                         &*std::ranges::find(stores, store.value, &Access::value) == &store;
  }
  for (int i = 0; i < std::ssize(calls); ++i) {
    cost += calls[i].cost();
    for (Access& load : loads) {
      if (std::ranges::count(calls[i].reads(), load.value) > 0) load.last_call = i;
    }
    for (Access& store : stores) {
      if (calls[i].result == store.value) store.last_call = i;
    }
  }
  whole_tiles = whole_tiles_of(*this);
  assign_registers(*this, translator.value_count());
}

}  // namespace plait::detail::cpu
