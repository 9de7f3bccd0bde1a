#include "backends/cuda/codegen/program_source.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/codegen/spelling.hpp"
#include "ir/lower.hpp"

namespace plait::detail::cuda {
namespace {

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

/// The calls that load or store `count` operands, starting with operand `first`. Their vectors are
/// named by `prefix` and a number.
std::string transfers(const char* verb, const char* prefix, std::size_t first, std::size_t count,
                      const ProgramVariant& variant) {
  std::string lines;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t operand = first + i;
    if (variant.accesses[operand] >= Access::given) continue;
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

std::string inputs_source(const Code& code, const ProgramVariant& variant) {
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
      "static void load_inputs(Inputs& in, const Operands& operands, const Index* offsets) {\n",
      loads, "}\n");
}

/// The tensor cores are idle while an epilogue runs, so it uses approximate instructions if its
/// results are too narrow to show the difference.
bool may_be_rough(const Code& code, const ProgramVariant& variant) {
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
              "static void compute(Outputs& out, const Inputs& in, const Operands& operands) {\n",
              "#pragma unroll\n  for (int lane = 0; lane < LANES; ++lane) {\n", body, "  }\n}\n");
}

/// A function that gives the field of a struct with the number that is its template argument.
std::string field_by_number(const char* name, const char* type, char prefix, std::size_t count) {
  std::string cases;
  for (std::size_t i = 0; i < count; ++i)
    cases += text("  if constexpr (I == ", i, ") return all.", prefix, i, ";\n");
  return text("template <int I>\nstatic auto& ", name, '(', type, "& all) {\n", cases, "}\n");
}

}  // namespace

ProgramSource::ProgramSource(const ProgramVariant& variant)
    : ProgramSource(variant, lower(*variant.program, OutputUse::stored)) {}

std::string ProgramSource::computation() const {
  // Lowering may drop the index, but the host still passes it.
  const std::size_t operands =
      code_.inputs.size() + code_.outputs.size() + (variant_.program->uses(Op::index) ? 1 : 0);
  return text(index_alias(variant_.walk.is_wide), constant("LANES", variant_.walk.lanes),
              constant("INPUTS", std::ssize(code_.inputs)),
              operands_members(operands, code_.scalar_count), inputs_source(code_, variant_),
              compute_source(code_, may_be_rough(code_, variant_)));
}

std::string ProgramSource::stores() const {
  return text(
      "static void store_outputs(const Outputs& out, const Operands& operands, const Index* "
      "offsets) {\n",
      transfers("store", "out.y", code_.inputs.size(), code_.outputs.size(), variant_), "}\n");
}

std::string ProgramSource::numbered_fields() const {
  return field_by_number("input_number", "Inputs", 'x', code_.inputs.size()) +
         field_by_number("output_number", "const Outputs", 'y', code_.outputs.size());
}

}  // namespace plait::detail::cuda
