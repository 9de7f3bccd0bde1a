#include "nn/scoring.hpp"

#include <cmath>
#include <limits>

#include "nn/checks.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"

namespace plait::detail {
namespace {

constexpr const char* scoring_name = "attention";

Value soft_capped(ScoreWriter& writer, const Value& score, double cap) {
  // Both the cap and its inverse must be normal numbers in `float32`.
  if (!(cap >= 1e-30 && cap <= 1e30))
    fail<ValueError>(writer.function(), "softcap is ", cap, " but must be from 1e-30 to 1e30");
  const Value inverse = writer.argument(1 / cap, score.dtype());
  return tanh(score * inverse) * writer.argument(cap, score.dtype());
}

/// ALiBi (Press and others, 2021).
Value with_linear_bias(ScoreWriter& writer, const Value& score, const Tensor& slopes,
                       const ScoreExtents& extents) {
  require_floating(slopes, "alibi_slopes", writer.function());
  const Shape each{extents.sequences, extents.heads};
  if (slopes.shape() != each && slopes.shape() != Shape{extents.heads}) {
    fail<ValueError>(writer.function(), "alibi_slopes is ", slopes.shape(), " but must be ",
                     Shape{extents.heads}, " or ", each);
  }
  Values indices{writer.input(ScoreProgram::head)};
  if (slopes.ndim() == 2) indices.insert(indices.begin(), writer.input(ScoreProgram::sequence));
  const Value slope = convert(writer.look_up(slopes, indices), score.dtype());
  const Value distance = writer.input(ScoreProgram::key) - writer.input(ScoreProgram::position);
  return score - slope * abs(convert(distance, score.dtype()));
}

/// Mixes each bit of a `uint32` into its high bits, with the multipliers of Wellons's lowbias32.
Value mixed_bits(Value x) {
  x = (x ^ (x >> 16)) * 0x7FEB352DU;
  return (x ^ (x >> 15)) * 0x846CA68BU;
}

/// A hash of the pair's coordinates decides, so every path finds the same mask without storing it.
/// Philox would cost several times what the rest of a softmax does.
Value dropout_factor(ScoreWriter& writer, double p, const Tensor& seed, std::int64_t heads) {
  constexpr std::uint32_t golden_ratio = 0x9E3779B9;
  const auto word = [&](ScoreProgram::Input name) { return convert(writer.input(name), uint32); };
  const auto seed_word = [&](int i) { return writer.look_up(seed, {writer.constant(i, int32)}); };
  const Value first_seed = seed_word(0);
  const Value second_seed = seed_word(1);
  const Value head =
      word(ScoreProgram::sequence) * writer.argument(heads, uint32) + word(ScoreProgram::head);
  const Value row = mixed_bits(head * golden_ratio + word(ScoreProgram::query) + first_seed);
  const Value bits = mixed_bits((row ^ second_seed) + word(ScoreProgram::key) * golden_ratio);
  const auto least = static_cast<std::uint32_t>(std::min(p * 0x1p32, 0x1p32 - 1));
  const Value keeps = bits >= writer.argument(least, uint32);
  const DType dtype = writer.input(ScoreProgram::score).dtype();
  return where(keeps, writer.argument(p < 1 ? 1 / (1 - p) : 0, dtype), 0);
}

/// Runs `code` over the shape of only those inputs that it reads.
Tensors run_on_used_inputs(Code code, const ScalarBits& scalars, const Tensors& inputs) {
  const std::vector<int> used = drop_unused_inputs(code);
  MapCall call{Map(scoring_name, *Program::intern(std::move(code)), {}), {}};
  call.map.scalars = scalars;
  call.map.device = inputs[0].device();
  for (const int i : used) {
    call.inputs.push_back(&inputs[i]);
    broadcast_with(call.map.shape, inputs[i].shape(), scoring_name);
  }
  return call.run_all();
}

/// `program` for operands that may have been widened, and that may end before an input that it does
/// not read. One more operand says which pairs are visible: a hidden pair's cotangent is 0, but its
/// derivative may be NaN, so its inputs are cut off.
Code adapted(const Program& program, const Tensors& operands) {
  Builder builder(scoring_name);
  Values inputs;
  for (const Tensor& x : operands) inputs.push_back(builder.input(x.dtype()));
  const Value visible = operands.size() > program.inputs.size() ? inputs.back() : Value();
  inputs.resize(std::min(inputs.size(), program.inputs.size()));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = convert(inputs[i], program.inputs[i]);
    if (visible.defined() && inputs[i].dtype().is_floating())
      inputs[i] = where(visible, inputs[i], 0);
  }
  const Values values = builder.splice(program, inputs);
  Values outputs;
  for (const Code::Output& output : program.outputs) outputs.push_back(values[output.value]);
  return builder.finish(outputs);
}

}  // namespace

Scoring scoring_of(const nn::AttentionVarlenOptions& options, const Tensor& q,
                   const ScoreExtents& extents, const char* function) {
  const double p = options.dropout;
  if (!(p >= 0 && p <= 1)) fail<ValueError>(function, "dropout is ", p, " but must be from 0 to 1");
  if (!options.softcap && !options.alibi_slopes && !options.score && p == 0) return {};

  ScoreWriter writer(function, compute_type(q.dtype()), extents);
  Value score = writer.input(ScoreProgram::score);
  if (options.softcap) score = soft_capped(writer, score, *options.softcap);
  if (options.alibi_slopes) score = with_linear_bias(writer, score, *options.alibi_slopes, extents);
  if (options.score) score = inline_score_function(writer, options.score, score, q.device());
  Value factor;
  if (p > 0) {
    const random::Generator generator =
        options.generator ? *options.generator : random::default_generator(q.device());
    const Tensor seed = generator.bits(2, {.dtype = uint32, .device = q.device()});
    factor = dropout_factor(writer, p, seed, extents.heads);
  }
  Scoring scoring = writer.finish(score, factor);
  scoring.program.may_hide = options.score != nullptr;
  return scoring;
}

Tensors run_score_program(const ScoreProgram& program, Tensors inputs,
                          std::span<const Tensor> tables, const std::optional<Tensor>& visible) {
  const auto run = [&](const Program& code, bool is_guarded) {
    Tensors operands = inputs;
    if (is_guarded && visible) operands.push_back(*visible);
    return run_on_used_inputs(adapted(code, operands), program.scalars, operands);
  };
  for (std::size_t i = 0; i < tables.size(); ++i) {
    const Tensor offsets = run(*program.offsets[i], false)[0];
    inputs.push_back(gather(tables[i], select_on_axis(tables[i], offsets, 0, scoring_name)));
  }
  return run(*program.program, true);
}

void require_indices_in_range(const Tensor& scores) {
  // An additive mask or a change of base may have moved the mark a little.
  static const Formula is_unmarked(scoring_name, [](Value score) {
    return ~(abs(score - out_of_range_score) < out_of_range_score / 1024);
  });
  require_all(is_unmarked(scores.detach()),
              "attention: score indexes a tensor out of range, for a key that is visible");
}

}  // namespace plait::detail
