#include "backends/cuda/attention/score_source.hpp"

#include <algorithm>

#include "backends/cuda/codegen/spelling.hpp"
#include "ir/lower.hpp"

namespace plait::detail::cuda {
namespace {

using OffsetPrograms = SmallVector<const Program*, 4>;

/// An array cannot be empty.
std::int64_t score_words(std::size_t tables, std::size_t scalars) {
  return std::max<std::int64_t>(static_cast<std::int64_t>(tables + scalars), 1);
}

std::string score_expression(const Instruction& step, std::size_t tables, bool is_rough) {
  const auto& [op, dtype, args, immediate] = step;
  if (op == Op::input) return text('x', immediate);
  if (op == Op::scalar) return from_bits(dtype, text("words[", tables + immediate, ']'));
  if (op == Op::constant) return from_bits(dtype, text(immediate, "ULL"));
  const std::array<std::string, 3> operands{text('v', args[0]), text('v', args[1]),
                                            text('v', args[2])};
  if (is_rough && dtype == float32) {
    if (op == Op::tanh) return text("tanh_approx(", operands[0], ')');
    if (op == Op::exp) return text("rough_exp(", operands[0], ')');
    if (op == Op::exp2) return text("exp2_approx(", operands[0], ')');
    if (op == Op::divide) return text("divide_approx(", operands[0], ", ", operands[1], ')');
  }
  return spell(op, dtype, operands);
}

/// A block that computes the program, and returns its outputs between `before` and `after`.
std::string score_body(const Program& program, std::size_t tables, bool is_rough,
                       std::string_view before, std::string_view between, std::string_view after) {
  const Code code = lower(program, OutputUse::consumed);
  std::string lines;
  // What depends on the coordinates alone stays exact, since it may be rounded to a bucket.
  std::vector<bool> varies;
  for (const Instruction& step : code.instructions) {
    varies.push_back(
        (step.op == Op::input && step.immediate == ScoreProgram::score) ||
        std::ranges::any_of(step.args, [&](int arg) { return arg >= 0 && varies[arg]; }));
    lines += text("    const ", compute_type(step.dtype), " v", varies.size() - 1, " = ",
                  score_expression(step, tables, is_rough && varies.back()), ";\n");
  }
  std::string outputs;
  for (const Code::Output& output : code.outputs)
    outputs += text(outputs.empty() ? "" : between, 'v', output.value);
  return text("{\n", lines, "    return ", before, outputs, after, ";\n  }");
}

std::string score_members(const Program* program, const OffsetPrograms& offsets, bool has_dropout,
                          bool is_rough) {
  std::string body;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const std::size_t input = ScoreProgram::first_table + i;
    body += text("  const ", compute_type(program->inputs[input]), " x", input, " = table_element<",
                 type_name(program->inputs[input]), ">(words[", i, "], [&] ",
                 score_body(*offsets[i], offsets.size(), false, "", "", ""), "());\n");
  }
  // Without dropout, a second output is the derivative.
  body += program == nullptr ? "  return {x0};"
                             : "  " + score_body(*program, offsets.size(), is_rough, "{",
                                                 has_dropout ? ", " : ", 1, ", "}");
  return text(constant("HAS_SCORE_PROGRAM", program != nullptr ? 1 : 0),
              constant("HAS_DROPOUT", has_dropout ? 1 : 0),
              "static Score score_program(const uint64* words, float x0, int x1, int x2, int x3, "
              "int x4, int x5) {\n",
              body, "\n}\n");
}

}  // namespace

void add_score_program(KernelSpec& kernel, const ScoreProgram& score, bool is_rough) {
  OffsetPrograms offsets;
  for (const Program* offset : score.offsets) offsets.push_back(offset);
  kernel.with("SCORE_WORDS", score_words(offsets.size(), score.scalars.size()));
  kernel.with_members<score_members>(score.program, offsets, score.has_dropout, is_rough);
}

void append_score_words(Arguments& arguments, const ScoreProgram& score, Arrays tables) {
  for (const Array* table : tables) arguments.append(table->data());
  for (const std::uint64_t bits : score.scalars) arguments.append(bits);
  if (tables.empty() && score.scalars.empty()) arguments.append(std::uint64_t{0});
  arguments.pad_end();
}

}  // namespace plait::detail::cuda
