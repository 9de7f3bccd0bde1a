#include "primitives/score_program.hpp"

#include "ir/builder.hpp"
#include "ir/differentiate.hpp"

namespace plait::detail {
namespace {

/// A score program's outputs and its derivative, which share the values that both need.
struct ScoreWithDerivative {
  explicit ScoreWithDerivative(const Program& original) {
    Builder builder("attention");
    Values inputs;
    for (const DType dtype : original.inputs) inputs.push_back(builder.input(dtype));
    Values outputs;
    const Values values = builder.splice(original, inputs);
    for (const Code::Output& output : original.outputs) outputs.push_back(values[output.value]);

    Flags given(inputs.size(), false);
    given[ScoreProgram::score] = true;
    const Derivative& tangents = *forward_derivative(original, given);
    Values sources;
    for (const int source : tangents.sources)
      sources.push_back(source < std::ssize(inputs) ? inputs[source]
                                                    : builder.constant(1, float32));
    const Values derived = builder.splice(*tangents.program, sources);
    const bool varies = !tangents.targets.empty() && tangents.targets[0] == 0;
    outputs.push_back(varies ? derived[tangents.program->outputs[0].value]
                             : builder.constant(0, float32));
    // The derivative has the original's scalars, to which splicing gave second slots.
    Code code = builder.finish(outputs);
    code.scalar_count = original.scalar_count;
    for (Instruction& step : code.instructions) {
      if (step.op == Op::scalar) step.immediate %= original.scalar_count;
    }
    // Splicing once more shares what now repeats.
    Builder shared("attention");
    for (Value& input : inputs) input = shared.input(input.dtype());
    const Values merged = shared.splice(code, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = merged[code.outputs[i].value];
    program = Program::intern(shared.finish(outputs));
  }

  const Program* program;
};

}  // namespace

ScoreProgram ScoreProgram::with_derivative() const {
  ScoreProgram extended = *this;
  if (program != nullptr) extended.program = program->attachment<ScoreWithDerivative>().program;
  return extended;
}

}  // namespace plait::detail
