#pragma once

// Attention's options as a score program, and that program run on whole tensors.

#include "nn/score_writer.hpp"

namespace plait::detail {

/// The program of the options' `softcap`, `alibi_slopes`, `score` and `dropout`, if they have any.
/// Throws for a bad one.
Scoring scoring_of(const nn::AttentionVarlenOptions& options, const Tensor& q,
                   const ScoreExtents& extents, const char* function);

/// The program's outputs. `inputs` has a tensor for each `ScoreProgram::Input`, and all broadcast
/// to the shape of the scores. No gradient passes through a pair that is not `visible`.
Tensors run_score_program(const ScoreProgram& program, Tensors inputs,
                          std::span<const Tensor> tables, const std::optional<Tensor>& visible);

/// Throws `IndexError`, on a GPU at the next read, if one of the scores is `out_of_range_score`.
void require_indices_in_range(const Tensor& scores);

}  // namespace plait::detail
