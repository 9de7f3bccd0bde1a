#include "backends/webgpu/codegen/spelling.hpp"

#include "backends/webgpu/codegen/templates.hpp"
#include "ir/spelling.hpp"

namespace plait::detail::webgpu {
namespace {

using Arguments = std::array<std::string, 3>;

std::string from_bits(DType dtype, const std::string& low, const std::string& high) {
  return text("decode_", dtype, '(',
              dtype.itemsize() == 8 ? text("vec2(", low, ", ", high, ')') : low, ')');
}

std::string literal(DType dtype, std::uint64_t bits) {
  // A compiler would take x * 0 for 0, and x + 0 for x, and assume that infinities are not there.
  const std::uint64_t exponent = bits >> 23 & 0xFF;
  if (dtype == float32 && (exponent == 0 || exponent == 0xFF)) {
    return text("opaque_float_of(", bits, "u)");
  }
  return from_bits(dtype, text(bits & 0xFFFFFFFF, 'u'), text(bits >> 32, 'u'));
}

/// The library's function for the opcode and its operands' type, or else the opcode's spelling.
std::string spell(Op op, DType operand, DType result, const Arguments& arguments) {
  const OpInfo& row = info(op);
  std::string call = text(row.name, '_', operand, op == Op::convert ? text("_to_", result) : "");
  if (is_in_library(call)) {
    for (int i = 0; i < row.arity; ++i) call += text(i == 0 ? "(" : ", ", arguments[i]);
    return call + ')';
  }
  // 64 bits are a vector of two words, on which the language's operators work word by word.
  const bool is_wordwise =
      op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor || op == Op::bitcast;
  if (row.spellings.wgsl == nullptr || (operand.itemsize() == 8 && !is_wordwise)) {
    fail<Error>(row.name, "has no WGSL spelling for ", operand);
  }
  return fill_in(row.spellings.wgsl, arguments, compute_type(result).name(), result.name());
}

/// A program that was lowered for WebGPU.
class ProgramSource {
 public:
  ProgramSource(const Program& program, OutputUse use, const char* function)
      : code_(lower(program, use)) {
    if (std::ranges::count(code_.instructions, float64, &Instruction::dtype) > 0) {
      fail<TypeError>(function, "webgpu has no float64, in which this computes");
    }
  }

  const Code& code() const { return code_; }
  int count() const { return static_cast<int>(code_.instructions.size()); }

  /// The value of an instruction, given the names of the others.
  template <class Namer>
  std::string expression(int id, const Namer& name) const {
    const auto& [op, dtype, args, immediate] = code_.instructions[id];
    switch (op) {
      case Op::input:
        return text("inputs.x", immediate, code_.inputs[immediate].is_complex() ? ".x" : "");
      case Op::input_imag:
        return text("inputs.x", immediate, ".y");
      case Op::scalar:
        return from_bits(dtype, text("u.scalar", immediate), text("u.scalar_high", immediate));
      case Op::constant:
        return literal(dtype, immediate);
      case Op::index:
        return "int64(inputs.index, 0u)";
      case Op::spread:
        return name(args[0]);
      default:
        Arguments arguments;
        for (int i = 0; i < info(op).arity; ++i) arguments[i] = name(args[i]);
        return spell(op, compute_type(code_.instructions[args[0]].dtype), dtype, arguments);
    }
  }

  /// A statement for each instruction, which names its value `v` and its number.
  std::string statements() const {
    const auto name = [](int id) { return text('v', id); };
    std::string body;
    for (int id = 0; id < count(); ++id) {
      body += text("  let v", id, " = ", expression(id, name), ";\n");
    }
    return body;
  }

  /// `Inputs`, `Outputs` and the numbers of their operands.
  std::string structures() const {
    std::string inputs;
    std::string outputs;
    for (std::size_t i = 0; i < code_.inputs.size(); ++i) {
      inputs += text("  x", i, ": ", compute_type(code_.inputs[i]), ",\n");
    }
    for (std::size_t i = 0; i < code_.outputs.size(); ++i) {
      outputs += text("  y", i, ": ", compute_type(code_.outputs[i].dtype), ",\n");
    }
    return text(constant("INPUTS", std::ssize(code_.inputs)),
                constant("OUTPUTS", std::ssize(code_.outputs)), "struct Inputs {\n", inputs,
                "  index: u32,\n}\nstruct Outputs {\n", outputs, "}\n");
  }

 private:
  Code code_;
};

/// Writes the passes of a row program. Values with one per row are fields of the variable `totals`.
class RowSource {
 public:
  RowSource(const RowProgram& rows, const char* function)
      : rows_(rows),
        program_(*rows.program,
                 rows.program->is_identity() ? OutputUse::consumed : OutputUse::stored, function),
        levels_(levels_of(program_.code(), rows.inputs)) {}

  std::string all() const {
    std::string source = text(program_.structures(), constant("PASSES", rows_.depth() + 1),
                              "struct Totals {\n  unused: u32,\n");
    for (int id = 0; id < program_.count(); ++id) {
      if (!is_per_element(id)) source += text("  v", id, ": ", compute_type(at(id).dtype), ",\n");
    }
    source += "}\nvar<private> totals: Totals;\n" + outputs();
    for (int pass = 0; pass <= rows_.depth(); ++pass) {
      source += begin(pass) + compute(pass) + share(pass);
    }
    return source;
  }

 private:
  const Instruction& at(int id) const { return program_.code().instructions[id]; }
  bool is_per_element(int id) const { return levels_[id].extent == Extent::element; }
  std::string name(int id) const { return text(is_per_element(id) ? "v" : "totals.v", id); }
  /// Whether the instruction reduces values of this pass.
  bool is_total_of(int id, int pass) const {
    return reduces_row(at(id).op) && levels_[id].depth == pass + 1;
  }
  const char* combiner(int id) const {
    return at(id).op == Op::row_sum ? "add_float32" : "maximum_float32";
  }
  const char* identity(int id) const { return at(id).op == Op::row_sum ? "0.0" : "-infinity()"; }

  std::string expression(int id) const {
    if (const std::uint64_t input = at(id).immediate; at(id).op == Op::input) {
      if (rows_.inputs[input] == Extent::position) {
        return from_bits(at(id).dtype, "inputs.index", "0u");
      }
      if (!is_per_element(id)) return text('x', input, "_get(offsets[", input, "])");
    }
    return program_.expression(id, [this](int other) { return name(other); });
  }

  std::string outputs() const {
    std::string passes;
    std::string stores;
    for (std::size_t i = 0; i < rows_.outputs.size(); ++i) {
      const int value = program_.code().outputs[i].value;
      const auto pass_if = [&](Extent extent) {
        return rows_.outputs[i] == extent ? levels_[value].depth : rows_.depth() + 1;
      };
      if (rows_.outputs[i] == Extent::row) {
        stores += text("  y", i, "_set(offsets[INPUTS + ", i, "], ", name(value), ");\n");
      }
      passes += constant(text("Y_STORED", i), pass_if(Extent::element)) +
                constant(text("Y_SUMMED", i), pass_if(Extent::column));
    }
    return text(passes, "fn store_row(offsets: rows_Offsets) {\n", stores, "}\n");
  }

  std::string begin(int pass) const {
    std::string body;
    for (int id = 0; id < program_.count(); ++id) {
      if (is_total_of(id, pass)) {
        body += text("  ", name(id), " = ", identity(id), ";\n");
      } else if (!is_per_element(id) && levels_[id].depth == pass && !reduces_row(at(id).op)) {
        body += text("  ", name(id), " = ", expression(id), ";\n");
      }
    }
    return text("fn begin", pass, "(offsets: rows_Offsets) {\n", body, "}\n");
  }

  /// A pass repeats what earlier passes computed for each element; the compiler drops what is
  /// unused.
  std::string compute(int pass) const {
    std::string body = "  var outputs = Outputs();\n";
    for (int id = 0; id < program_.count(); ++id) {
      if (is_total_of(id, pass)) {
        body += text("  ", name(id), " = ", combiner(id), '(', name(id), ", select(", identity(id),
                     ", ", name(at(id).args[0]), ", is_inside));\n");
      } else if (is_per_element(id) && levels_[id].depth <= pass) {
        body += text("  let v", id, " = ", expression(id), ";\n");
      }
    }
    for (std::size_t i = 0; i < rows_.outputs.size(); ++i) {
      const int value = program_.code().outputs[i].value;
      if (levels_[value].depth == pass) body += text("  outputs.y", i, " = ", name(value), ";\n");
    }
    return text("fn compute", pass, "(inputs: Inputs, is_inside: bool) -> Outputs {\n", body,
                "  return outputs;\n}\n");
  }

  std::string share(int pass) const {
    std::string body;
    for (int id = 0; id < program_.count(); ++id) {
      if (!is_total_of(id, pass)) continue;
      body += text("  ", name(id), " = row_group_", combiner(id), '(', name(id), ", thread);\n");
    }
    return text("fn share", pass, "(thread: u32) {\n", body, "}\n");
  }

  const RowProgram& rows_;
  ProgramSource program_;
  std::vector<Level> levels_;
};

}  // namespace

std::string constant(std::string_view name, std::int64_t value) {
  return text("const ", name, " = ", value, ";\n");
}

std::string function_source(std::string_view name, Op op, DType dtype) {
  return text("fn ", name, "(a: ", dtype, ", b: ", dtype, ") -> ", dtype, " { return ",
              spell(op, dtype, dtype, {"a", "b"}), "; }\n");
}

std::string identity_source(Combine combine, DType total) {
  std::uint64_t bits = 0;
  identity_of(combine).store(total, &bits, "reduce");
  return text("fn identity() -> ", total, " { return ", literal(total, bits), "; }\n");
}

std::string expression_source(std::string_view name, const Program& program, const char* function) {
  const ProgramSource source(program, OutputUse::consumed, function);
  const Code::Output& output = source.code().outputs[0];
  return text("fn ", name, "(inputs: Inputs) -> ", compute_type(output.dtype), " {\n",
              source.statements(), "  return v", output.value, ";\n}\n");
}

std::string program_source(const Program& program, OutputUse use, const char* function) {
  const ProgramSource source(program, use, function);
  std::string body = source.statements() + "  return Outputs(";
  for (const auto& [dtype, value, imaginary] : source.code().outputs) {
    body += imaginary < 0 ? text('v', value, ", ") : text("vec2(v", value, ", v", imaginary, "), ");
  }
  return text(source.structures(), constant("HAS_INDEX", program.uses(Op::index) ? 1 : 0),
              "fn compute(inputs: Inputs) -> Outputs {\n", body, ");\n}\n");
}

std::string row_source(const RowProgram& rows, const char* function) {
  return RowSource(rows, function).all();
}

}  // namespace plait::detail::webgpu
