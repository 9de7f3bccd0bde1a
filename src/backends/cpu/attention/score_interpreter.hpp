#pragma once

#include <list>

#include "backends/cpu/attention/simd_attention.hpp"
#include "backends/cpu/map/interpreter.hpp"
#include "primitives/score_program.hpp"

namespace plait::detail::cpu {

/// Where a query lies, as `ScoreProgram::Input` defines it.
struct QueryCoordinates {
  std::int32_t sequence, head, query, position;
};

/// Runs a score program over the scores of one tile of queries, a few keys at a time.
class ScoreInterpreter {
 public:
  ScoreInterpreter(Runtime& runtime, const ScoreProgram& program, Arrays tables,
                   std::span<const QueryCoordinates> queries);

  /// Replaces the scores, whose keys count from `first_key`. The program's further outputs go to
  /// `others`, which are laid out as the scores are.
  void run(std::int64_t first_key, ScoreTile scores, std::span<float* const> others);

 private:
  /// Reads a table at the offsets that `stage` gives for `n` pairs.
  void look_up(std::size_t table, Interpreter& stage, std::int64_t n);

  Arrays tables_;
  std::int64_t queries_;
  /// How many keys' scores fit the interpreters' registers.
  std::int64_t keys_at_once_;
  /// For each input of the programs, its value at each pair. Queries change fastest.
  std::vector<Array> inputs_;
  SmallVector<const Array*, 8> pointers_;
  /// For each pair, its key's number among those that are run at once.
  std::int32_t* key_steps_;
  Dims offsets_, strides_;
  /// Interpreters that share one leave the thread's scratch memory to attention.
  Prefetcher prefetcher_;
  /// One for each table's offsets, and then the program's.
  std::list<Interpreter> stages_;
  /// The tables that must be read again for other keys, with their stages.
  std::vector<std::pair<std::size_t, Interpreter*>> varying_tables_;
};

}  // namespace plait::detail::cpu
