#include "ir/program.hpp"

#include <algorithm>
#include <compare>
#include <set>

#include "ir/builder.hpp"
#include "ir/memo.hpp"
#include "platform/errors.hpp"

namespace plait::detail {
namespace {

/// Orders programs by their code, so that the table of them needs no second copy of it.
struct ByCode {
  using is_transparent = void;

  bool operator()(const Code* a, const Code* b) const { return compare(*a, *b) < 0; }

  static std::strong_ordering compare(const Code& a, const Code& b) {
    const auto by = [](const auto& x, const auto& y, const auto& key) {
      if (x.size() != y.size()) return x.size() <=> y.size();
      return std::lexicographical_compare_three_way(
          x.begin(), x.end(), y.begin(), y.end(),
          [&](const auto& p, const auto& q) { return key(p) <=> key(q); });
    };
    const auto of_instruction = [](const Instruction& x) { return x.key(); };
    const auto of_output = [](const Code::Output& x) {
      return std::tuple(x.dtype.id(), x.value, x.imaginary);
    };
    if (const auto order = by(a.instructions, b.instructions, of_instruction); order != 0)
      return order;
    if (const auto order = by(a.outputs, b.outputs, of_output); order != 0) return order;
    if (a.scalar_count != b.scalar_count) return a.scalar_count <=> b.scalar_count;
    return by(a.inputs, b.inputs, [](DType x) { return x.id(); });
  }
};

}  // namespace

bool Code::uses(Op op) const {
  return std::ranges::find(instructions, op, &Instruction::op) != instructions.end();
}

bool Code::is_identity() const {
  return inputs.size() == 1 && outputs.size() == 1 && instructions.size() == 1 &&
         instructions[0].op == Op::input && outputs[0].dtype == inputs[0];
}

const Program* Program::intern(Code code) {
  static auto& programs = *new std::set<const Program*, ByCode>();
  const std::scoped_lock lock(memo_mutex());
  if (const auto known = programs.find(&code); known != programs.end()) return *known;
  code.instructions.shrink_to_fit();
  std::unique_ptr<const Program> made(new Program(std::move(code)));
  programs.insert(made.get());
  return made.release();
}

std::size_t Program::next_attachment_slot() {
  static std::atomic<std::size_t> used{0};
  const std::size_t slot = used++;
  if (slot >= max_attachments) fail<Error>("Program", "too many kinds of attachment");
  return slot;
}

const Program& cast_program(DType from, DType to) {
  using Row = std::array<std::atomic<const Program*>, all_dtypes.size()>;
  static std::array<Row, all_dtypes.size()> known{};
  auto& entry = known[static_cast<std::size_t>(from.id())][static_cast<std::size_t>(to.id())];
  if (entry.load() == nullptr) {
    Builder builder("astype");
    entry = Program::intern(builder.finish({cast(builder.input(from), to)}));
  }
  return *entry.load();
}

}  // namespace plait::detail
