#include "ir/program.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "ir/builder.hpp"
#include "platform/errors.hpp"

namespace plait::detail {
namespace {

std::vector<std::int64_t> fingerprint(const Code& code) {
  std::vector<std::int64_t> words{std::ssize(code.inputs), std::ssize(code.outputs),
                                  code.scalar_count};
  for (const DType dtype : code.inputs) words.push_back(static_cast<int>(dtype.id()));
  for (const auto& [dtype, value, imaginary] : code.outputs) {
    words.insert(words.end(), {static_cast<int>(dtype.id()), value, imaginary});
  }
  for (const auto& [op, dtype, args, immediate] : code.instructions) {
    words.insert(words.end(), {static_cast<int>(op), static_cast<int>(dtype.id()), args[0], args[1],
                               args[2], static_cast<std::int64_t>(immediate)});
  }
  return words;
}

}  // namespace

bool Code::uses(Op op) const {
  return std::ranges::find(instructions, op, &Instruction::op) != instructions.end();
}

bool Code::is_identity() const {
  return inputs.size() == 1 && outputs.size() == 1 && instructions.size() == 1 &&
         instructions[0].op == Op::input && outputs[0].dtype == inputs[0];
}

const Program* Program::intern(Code code) {
  static std::mutex mutex;
  static auto& programs = *new std::map<std::vector<std::int64_t>, const Program*>();
  std::vector<std::int64_t> key = fingerprint(code);
  const std::scoped_lock lock(mutex);
  const Program*& program = programs[std::move(key)];
  if (program == nullptr) program = new Program(std::move(code));
  return program;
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
