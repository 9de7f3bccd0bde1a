#include "backends/cpu/attention/score_interpreter.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/runtime/task_array.hpp"
#include "backends/cpu/simd/strided.hpp"

namespace plait::detail::cpu {
namespace {

const Bytecode& score_bytecode(const Program* program) {
  return program->attachment<BytecodeFor<OutputUse::consumed>>();
}

/// Copies `keys` rows of `queries` scores. The steps count elements.
void copy_scores(float* to, std::int64_t to_step, const float* from, std::int64_t from_step,
                 std::int64_t keys, std::int64_t queries) {
  if (to_step == from_step) {
    std::memcpy(to, from, keys * queries * sizeof(float));
    return;
  }
  for (std::int64_t key = 0; key < keys; ++key)
    std::memcpy(to + key * to_step, from + key * from_step, queries * sizeof(float));
}

}  // namespace

ScoreInterpreter::ScoreInterpreter(Runtime& runtime, const ScoreProgram& program, Arrays tables,
                                   std::span<const QueryCoordinates> queries)
    : tables_(tables), queries_(std::ssize(queries)) {
  std::vector<const Program*> programs = program.offsets;
  programs.push_back(program.program);
  std::int64_t room = Bytecode::register_bytes;
  for (const Program* each : programs) room = std::min(room, score_bytecode(each).tile);
  keys_at_once_ = room / queries_;
  const std::int64_t pairs = keys_at_once_ * queries_;

  const std::vector<DType>& dtypes = program.program->inputs;
  const Array memory = task_array(runtime, {std::ssize(dtypes) + 1, room}, uint64);
  for (std::int64_t i = 0; i < std::ssize(dtypes); ++i) {
    const std::int64_t offset = i * room * 8 / dtypes[i].itemsize();
    inputs_.push_back({{{pairs}, {1}, offset}, dtypes[i], memory.storage});
  }
  for (const Array& input : inputs_) pointers_.push_back(&input);
  key_steps_ = memory.with_layout(memory.entry(std::ssize(dtypes))).data<std::int32_t>();
  const auto repeat = [&](ScoreProgram::Input input, std::int32_t QueryCoordinates::* member) {
    auto* values = inputs_[input].data<std::int32_t>();
    for (std::int64_t i = 0; i < queries_; ++i) values[i] = queries[i].*member;
    for (std::int64_t i = queries_; i < pairs; ++i) values[i] = values[i - queries_];
  };
  repeat(ScoreProgram::sequence, &QueryCoordinates::sequence);
  repeat(ScoreProgram::head, &QueryCoordinates::head);
  repeat(ScoreProgram::query, &QueryCoordinates::query);
  repeat(ScoreProgram::position, &QueryCoordinates::position);
  for (std::int32_t key = 0; key < keys_at_once_; ++key)
    std::fill_n(key_steps_ + key * queries_, queries_, key);

  offsets_ = Dims(dtypes.size(), 0);
  strides_ = Dims(dtypes.size(), 1);
  for (const Program* each : programs) {
    stages_.emplace_back(score_bytecode(each), program.scalars, pointers_, Arrays(), strides_,
                         pairs, &prefetcher_);
  }

  // What depends on the query alone, such as ALiBi's slope, is read once.
  std::vector<bool> varies(dtypes.size(), false);
  varies[ScoreProgram::score] = varies[ScoreProgram::key] = true;
  const auto reads_varying = [&](const Instruction& step) {
    return step.op == Op::input && varies[step.immediate];
  };
  auto stage = stages_.begin();
  for (std::size_t i = 0; i < tables.size(); ++i, ++stage) {
    if (std::ranges::any_of(programs[i]->instructions, reads_varying)) {
      varies[ScoreProgram::first_table + i] = true;
      varying_tables_.emplace_back(i, &*stage);
    } else {
      look_up(i, *stage, pairs);
    }
  }
}

void ScoreInterpreter::run(std::int64_t first_key, ScoreTile scores,
                           std::span<float* const> others) {
  static const TileKernel add = arithmetic_kernel(Op::add, uint32);
  auto* keys = inputs_[ScoreProgram::key].data<std::int32_t>();
  Interpreter& program = stages_.back();
  for (std::int64_t key = 0; key < scores.keys; key += keys_at_once_) {
    const std::int64_t count = std::min(keys_at_once_, scores.keys - key);
    const std::int64_t n = count * queries_;
    const std::int64_t at = key * tile_queries;
    copy_scores(inputs_[ScoreProgram::score].data<float>(), queries_, scores.data + at,
                tile_queries, count, queries_);
    repeat_word(keys, static_cast<std::uint64_t>(first_key + key) * 0x100000001, n * 4);
    add(keys, keys, key_steps_, nullptr, n);
    for (const auto& [table, stage] : varying_tables_) look_up(table, *stage, n);
    program.evaluate(offsets_.data(), 0, n);
    for (std::size_t i = 0; i <= others.size(); ++i) {
      copy_scores((i == 0 ? scores.data : others[i - 1]) + at, tile_queries,
                  static_cast<const float*>(program.result(i)), queries_, count, queries_);
    }
  }
}

void ScoreInterpreter::look_up(std::size_t table, Interpreter& stage, std::int64_t n) {
  const auto* offsets = static_cast<const std::int32_t*>(stage.evaluate(offsets_.data(), 0, n));
  visit_size(tables_[table]->dtype.itemsize(), [&]<class T>(std::type_identity<T>) {
    const T* from = tables_[table]->data<T>();
    T* to = inputs_[ScoreProgram::first_table + table].template data<T>();
    const std::int64_t count = n;  // A copy, which the stores cannot alias.
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[offsets[i]];
  });
}

}  // namespace plait::detail::cpu
