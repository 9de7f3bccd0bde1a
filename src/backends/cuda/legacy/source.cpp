#include "backends/cuda/codegen/source.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/codegen/spelling.hpp"
#include "embedded/prelude.hpp"
#include "ir/lower.hpp"

namespace plait::detail::cuda {
namespace {

enum KernelKind : std::uint8_t { maps, reduces, maps_each };

std::string function_source(std::string_view name, Op op, DType dtype) {
  // Unsigned arithmetic wraps where signed would be undefined.
  const bool wraps = dtype.is_integer() && (op == Op::add || op == Op::multiply);
  const DType operand = wraps ? unsigned_type(dtype.itemsize()) : dtype;
  return text("inline ", dtype, ' ', name, '(', operand, " a, ", operand, " b) { return ",
              spell(op, operand, {"a", "b"}), "; }\n");
}

std::string identity_source(Combine combine, DType total) {
  std::uint64_t identity = 0;
  identity_of(combine).store(total, &identity, "reduce");
  return text("using Total = ", total, ";\ninline Total identity() { return ",
              from_bits(total, text(identity, "ULL")), "; }\n");
}

std::string expression(const Code& code, const Instruction& instruction) {
  const auto& [op, dtype, args, immediate] = instruction;
  switch (op) {
    case Op::input:
      return text("decode(in.x", immediate, ".lanes[lane]",
                  code.inputs[immediate].is_complex() ? ".real)" : ")");
    case Op::input_imag:
      return text("in.x", immediate, ".lanes[lane].imag");
    case Op::scalar:
      return from_bits(dtype, text("operands.scalars[", immediate, ']'));
    case Op::constant:
      return from_bits(dtype, text(immediate, "ULL"));
    case Op::index:
      return "in.index + lane * operands.lane_steps[OPERANDS - 1]";
    default:
      return spell(op, dtype, {text('v', args[0]), text('v', args[1]), text('v', args[2])});
  }
}

/// Whether a value is the denominator of a sigmoid.
bool is_one_plus_exp(const Code& code, int value) {
  const Instruction& sum = code.instructions[value];
  const auto has = [&](Op op, std::uint64_t immediate) {
    return std::ranges::any_of(std::span(sum.args).first(2), [&](int arg) {
      return code.instructions[arg].op == op && code.instructions[arg].immediate == immediate;
    });
  };
  return sum.op == Op::add && has(Op::exp, 0) &&
         has(Op::constant, std::bit_cast<std::uint32_t>(1.0F));
}

std::string rough_expression(const Code& code, const Instruction& instruction) {
  const auto& [op, dtype, args, immediate] = instruction;
  if (dtype == float32 && op == Op::exp) return text("rough_exp(v", args[0], ')');
  if (dtype == float32 && op == Op::divide && is_one_plus_exp(code, args[1]))
    return text("rough_quotient(v", args[0], ", v", args[1], ')');
  return expression(code, instruction);
}

/// The `load` or `store` of `count` operands from the `first`, whose vectors are numbered after
/// `prefix`.
std::string transfers(const char* verb, const char* prefix, std::size_t first, std::size_t count,
                      const MapVariant& variant) {
  std::string lines;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t operand = first + i;
    if (variant.accesses[operand] == Access::given) continue;
    const std::string place = text("operands.bases[", operand, "], offsets[", operand, ']');
    if (i + 1 < count && variant.accesses[operand + 1] == Access::paired) {
      lines += text("  ", verb, "_pair(", prefix, i, ", ", prefix, i + 1, ", ", place, ");\n");
      ++i;
    } else {
      lines += text("  ", verb, '<', access_name(variant.accesses[operand]), ">(", prefix, i, ", ",
                    place, ", Index(operands.lane_steps[", operand, "]));\n");
    }
  }
  return lines;
}

std::string inputs_source(const Code& code, const MapVariant& variant) {
  std::string fields;
  std::string loads = transfers("load", "in.x", 0, code.inputs.size(), variant);
  for (std::size_t i = 0; i < code.inputs.size(); ++i) {
    fields += text("  Vector<", type_name(code.inputs[i]), ", LANES> x", i, ";\n");
  }
  if (code.uses(Op::index)) {
    // The index is an operand whose base is a number.
    fields += "  int64 index;\n";
    loads += "  in.index = int64(operands.bases[OPERANDS - 1]) + offsets[OPERANDS - 1];\n";
  }
  return text(
      "struct Inputs {\n", fields, "};\n",
      "inline void load_inputs(Inputs& in, const Operands& operands, const Index* offsets) {\n",
      loads, "}\n");
}

/// The tensor cores idle during an epilogue, so it takes what shortcuts its results cannot show.
bool may_be_rough(const Code& code, const MapVariant& variant) {
  const auto is_narrow = [](const Code::Output& output) { return is_narrow_float(output.dtype); };
  return !code.inputs.empty() && variant.accesses[0] == Access::given &&
         std::ranges::all_of(code.outputs, is_narrow);
}

std::string compute_source(const Code& code, bool is_rough) {
  std::string fields;
  std::string body;
  for (std::size_t id = 0; id < code.instructions.size(); ++id) {
    const Instruction& instruction = code.instructions[id];
    body += text("    const ", compute_type(instruction.dtype), " v", id, " = ",
                 (is_rough ? rough_expression : expression)(code, instruction), ";\n");
  }
  for (std::size_t i = 0; i < code.outputs.size(); ++i) {
    const auto& [dtype, value, imaginary] = code.outputs[i];
    fields += text("  Vector<", type_name(dtype), ", LANES> y", i, ";\n");
    body += text("    out.y", i, ".lanes[lane] = ",
                 imaginary < 0 ? text("encode<", type_name(dtype), ">(v", value, ')')
                               : text("{v", value, ", v", imaginary, '}'),
                 ";\n");
  }
  return text("struct Outputs {\n", fields, "};\n",
              "inline void compute(Outputs& out, const Inputs& in, const Operands& operands) {\n",
              "#pragma unroll\n  for (int lane = 0; lane < LANES; ++lane) {\n", body, "  }\n}\n");
}

/// Everything up to `compute`, which maps and reductions share.
std::string program_source(const Code& code, const MapVariant& variant) {
  // Lowering may drop the index, but the host still passes it.
  const std::size_t operands =
      code.inputs.size() + code.outputs.size() + (variant.program->uses(Op::index) ? 1 : 0);
  return text(walk_source(variant.walk), constant("INPUTS", std::ssize(code.inputs)),
              operands_source(operands, code.scalar_count), inputs_source(code, variant),
              compute_source(code, may_be_rough(code, variant)));
}

/// All that and `store_outputs`.
std::string storing_source(const MapVariant& variant) {
  const Code code = lower(*variant.program, OutputUse::stored);
  return text(program_source(code, variant),
              "inline void store_outputs(const Outputs& out, const Operands& operands, const "
              "Index* offsets) {\n",
              transfers("store", "out.y", code.inputs.size(), code.outputs.size(), variant), "}\n");
}

/// A function that gives the field of a struct with the number that is its template argument.
std::string numbered_fields(const char* name, const char* type, char prefix, std::size_t count) {
  std::string cases;
  for (std::size_t i = 0; i < count; ++i)
    cases += text("  if constexpr (I == ", i, ") return all.", prefix, i, ";\n");
  return text("template <int I>\ninline auto& ", name, '(', type, "& all) {\n", cases, "}\n");
}

std::string epilogue_source(const MapVariant& variant) {
  const Program& program = *variant.program;
  return storing_source(variant) +
         numbered_fields("input_number", "Inputs", 'x', program.inputs.size()) +
         numbered_fields("output_number", "const Outputs", 'y', program.outputs.size());
}

KernelKey walk_key(KernelKind kind, const Walk& walk) {
  return {kind, walk.rank, walk.lanes, walk.unroll, walk.is_wide ? 1 : 0};
}

}  // namespace

KernelKey MapVariant::key() const {
  KernelKey key = walk_key(maps, walk);
  key.push_back(reinterpret_cast<std::intptr_t>(program));
  key.push_back(tile_columns);
  for (const Access access : accesses) key.push_back(static_cast<int>(access));
  return key;
}

std::string preamble() { return text(embedded::prelude, constant("THREADS", threads_in_block)); }

std::string walk_source(const Walk& walk) {
  return text(preamble(), "using Index = ", walk.is_wide ? "int64" : "int32", ";\n",
              constant("RANK", walk.rank), constant("LANES", walk.lanes),
              constant("UNROLL", walk.unroll));
}

std::string operands_source(std::size_t operands, int scalars) {
  return text(constant("OPERANDS", static_cast<std::int64_t>(operands)),
              "struct Operands {\n  void* bases[OPERANDS];\n  int64 lane_steps[OPERANDS];\n",
              scalars > 0 ? text("  uint64 scalars[", scalars, "];\n") : "", "};\n");
}

Kernel& Kernel::add(Form form, const char* name, std::int64_t value) {
  definitions_.push_back({form, name, value});
  return *this;
}

Kernel& Kernel::with(const Walk& walk) {
  return with("Index", walk.is_wide ? int64 : int32)
      .with("RANK", walk.rank)
      .with("LANES", walk.lanes)
      .with("UNROLL", walk.unroll);
}

// A definition with a dtype has it in its value's low byte.

Kernel& Kernel::with_total(Combine combine, DType total) {
  return add(Form::identity, "identity", static_cast<int>(combine) << 8 | id_of(total))
      .with_function("combine", opcode_of(combine), total);
}

Kernel& Kernel::with_function(const char* name, Op op, DType dtype) {
  return add(Form::function, name, static_cast<int>(op) << 8 | id_of(dtype));
}

Kernel& Kernel::after(const std::string_view& text) {
  return add(Form::text, "", reinterpret_cast<std::intptr_t>(&text));
}

KernelKey Kernel::key() const {
  KernelKey key{reinterpret_cast<std::intptr_t>(text_)};
  for (const auto& [form, name, value] : definitions_) {
    key.push_back(reinterpret_cast<std::intptr_t>(name));
    key.push_back(value);
  }
  if (epilogue_) {
    for (const std::int64_t word : epilogue_->key()) key.push_back(word);
  }
  return key;
}

std::string Kernel::source() const {
  std::string source = epilogue_ ? epilogue_source(*epilogue_) : preamble();
  for (const auto& [form, name, value] : definitions_) {
    if (form == Form::constant) {
      source += constant(name, value);
    } else if (form == Form::text) {
      source += *reinterpret_cast<const std::string_view*>(value);
    } else if (const DType dtype = all_dtypes[value & 0xFF]; form == Form::type) {
      source += text("using ", name, " = ", type_name(dtype), ";\n");
    } else if (form == Form::identity) {
      source += identity_source(static_cast<Combine>(value >> 8), dtype);
    } else {
      source += function_source(name, static_cast<Op>(value >> 8), dtype);
    }
  }
  return source.append(*text_);
}

}  // namespace plait::detail::cuda
