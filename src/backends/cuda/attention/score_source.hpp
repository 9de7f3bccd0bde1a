// Splices a score program into an attention kernel. Its `Config` gets HAS_SCORE_PROGRAM,
// HAS_DROPOUT, SCORE_WORDS and this function, which without a program returns the score as it is:
//
//     Score score_program(const uint64* words, float score, int sequence, head, query, key,
//     position)
//
// The words are the addresses of the program's tables, and then its scalars. See
// `score_program.cuh`.

#pragma once

#include "backends/cuda/codegen/arguments.hpp"
#include "primitives/attention.hpp"

namespace plait::detail::cuda {

/// With `is_rough`, functions of the score itself use the approximate instructions.
void add_score_program(KernelSpec& kernel, const ScoreProgram& score, bool is_rough);
/// Appends the `score_words` of `kernels::AttentionArguments`.
void append_score_words(Arguments& arguments, const ScoreProgram& score, Arrays tables);

}  // namespace plait::detail::cuda
