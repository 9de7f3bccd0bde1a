#include "ir/row_program.hpp"

#include <algorithm>
#include <map>

#include "ir/memo.hpp"
#include "platform/errors.hpp"

namespace plait::detail {
namespace {

Level level_of(const Instruction& instruction, const std::vector<Level>& earlier) {
  const OpInfo& op = info(instruction.op);
  Level level;
  for (int i = 0; i < op.arity; ++i) {
    const auto [extent, depth] = earlier[instruction.args[i]];
    if (extent == Extent::neutral) continue;
    if (level.extent != Extent::neutral && level.extent != extent) {
      fail<Error>(op.name, "mixes the values of rows and of elements without spread");
    }
    level = {extent, std::max(level.depth, depth)};
  }
  if (reduces_row(op.op)) {
    if (level.extent == Extent::row) fail<Error>(op.name, "takes a value for each element");
    return {Extent::row, level.depth + 1};
  }
  if (op.op != Op::spread) return level;
  if (level.extent == Extent::element) fail<Error>(op.name, "takes a value for each row");
  return {Extent::element, level.depth};
}

/// The row programs that share one program.
struct Interned {
  explicit Interned(const Program& /*program*/) {}

  std::map<std::tuple<Extents, Flags>, std::unique_ptr<RowProgram>, std::less<>> known;
};

}  // namespace

std::vector<Level> levels_of(const Code& code, const Extents& inputs) {
  std::vector<Level> levels;
  for (const Instruction& instruction : code.instructions) {
    if (instruction.op == Op::index || instruction.dtype.is_complex()) {
      fail<Error>("RowMap", "takes neither the index nor complex values");
    }
    if (instruction.op == Op::input) {
      const bool is_row = inputs[instruction.immediate] == Extent::row;
      levels.push_back({is_row ? Extent::row : Extent::element});
    } else {
      levels.push_back(level_of(instruction, levels));
    }
  }
  return levels;
}

const RowProgram* RowProgram::of(const Program& program, const Extents& inputs,
                                 const Flags& summed) {
  const auto make = [&] { return std::make_unique<RowProgram>(program, inputs, summed); };
  return memoized(program.attachment<Interned>().known, std::tie(inputs, summed), make).get();
}

RowProgram::RowProgram(const Program& code, Extents input_extents, const Flags& summed)
    : program(&code), inputs(std::move(input_extents)) {
  const std::vector<Level> levels = levels_of(code, inputs);
  for (std::size_t i = 0; i < code.outputs.size(); ++i) {
    const auto [extent, depth] = levels[code.outputs[i].value];
    const bool is_summed = i < summed.size() && summed[i];
    if (is_summed && extent == Extent::row) fail<Error>("RowMap", "a column sums elements only");
    outputs.push_back(is_summed               ? Extent::column
                      : extent == Extent::row ? extent
                                              : Extent::element);
    depth_ = std::max(depth_, depth);
  }
}

bool RowProgram::has_column_sums() const {
  return std::ranges::find(outputs, Extent::column) != outputs.end();
}

const RowProgram::Rewritten& RowProgram::rewritten(bool with_totals) const {
  const std::size_t which = with_totals ? 1 : 0;
  std::call_once(is_rewritten_[which], [&] { rewritten_[which] = rewrite(with_totals); });
  return rewritten_[which];
}

RowProgram::Rewritten RowProgram::rewrite(bool with_totals) const {
  Code code = *program;
  code.outputs.clear();
  Flags summed;
  const auto place_of = [&](const Code::Output& output, bool is_summed) {
    for (int i = 0; i < std::ssize(code.outputs); ++i) {
      if (code.outputs[i].value == output.value && summed[i] == is_summed) return i;
    }
    code.outputs.push_back(output);
    summed.push_back(is_summed);
    return static_cast<int>(summed.size()) - 1;
  };
  Rewritten result;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    result.places.push_back(place_of(program->outputs[i], outputs[i] == Extent::column));
  }
  for (int id = 0; with_totals && id < std::ssize(code.instructions); ++id) {
    if (reduces_row(code.instructions[id].op)) place_of({code.instructions[id].dtype, id}, false);
  }
  result.rows = of(*Program::intern(std::move(code)), inputs, summed);
  return result;
}

}  // namespace plait::detail
