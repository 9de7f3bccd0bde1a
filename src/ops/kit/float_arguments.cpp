#include "ops/kit/float_arguments.hpp"

#include <bit>

#include "core/block_types.hpp"
#include "dispatch/trace.hpp"
#include "ops/kit/parameter.hpp"

namespace plait::detail {
namespace {

/// `code` with each scalar that has a tensor read from one more input, in the order of the scalars.
Code with_scalars_as_inputs(const Code& code, std::span<const Tensor* const> tensors,
                            const char* function) {
  Builder builder(function);
  Values inputs;
  for (const DType dtype : code.inputs) inputs.push_back(builder.input(dtype));
  Values scalars;
  for (const Tensor* x : tensors)
    scalars.push_back(x != nullptr ? builder.input(x->dtype()) : Value());

  Values values;
  for (const auto& [op, dtype, arg_ids, immediate] : code.instructions) {
    if (op == Op::scalar && tensors[immediate] != nullptr) {
      values.push_back(convert(scalars[immediate], dtype));
      continue;
    }
    Values args;
    for (int i = 0; i < info(op).arity; ++i) args.push_back(values[arg_ids[i]]);
    values.push_back(builder.emit_basic(op, dtype, args, immediate));
  }
  Code result = builder.code();
  result.scalar_count = code.scalar_count;
  for (const Code::Output& output : code.outputs)
    result.outputs.push_back({output.dtype, values[output.value].id()});
  return without_dead_code(std::move(result));
}

}  // namespace

std::optional<std::vector<double>> FloatProgram::evaluate(std::span<const double> arguments) const {
  std::vector<double> values;
  values.reserve(steps.size());
  for (const auto& [operation, left, right, traced_value, was_read] : steps) {
    const double value = values.size() < arguments.size() ? arguments[values.size()]
                         : operation != nullptr           ? operation(values[left], values[right])
                                                          : traced_value;
    if (was_read &&
        std::bit_cast<std::uint64_t>(value) != std::bit_cast<std::uint64_t>(traced_value))
      return std::nullopt;
    values.push_back(value);
  }
  return values;
}

FloatArguments::FloatArguments(std::span<const double> values) : trace_(Trace::current()) {
  for (const double value : values) arguments_.push_back(add_step({nullptr, 0, 0, value}));
  current_ = this;
}

const Scalar& FloatArguments::add_step(const FloatProgram::Step& step) {
  const auto& number = numbers_.emplace_back(VariableNumber::make(step.traced_value));
  steps_[number.get()] = program_.steps.size();
  program_.steps.push_back(step);
  return number->scalar();
}

std::optional<std::size_t> FloatArguments::step_of(const Scalar& number) const {
  const auto found = steps_.find(VariableNumber::of(number).get());
  if (found == steps_.end() || found->first->was_read()) return std::nullopt;
  return found->second;
}

std::optional<Scalar> FloatArguments::combine(const Scalar& a, const Scalar& b,
                                              FloatProgram::Operation operation) {
  if (!step_of(a) && !step_of(b)) return std::nullopt;
  const auto operand = [&](const Scalar& x) {
    if (const auto step = step_of(x)) return *step;
    add_step({nullptr, 0, 0, x.to<double>()});
    return program_.steps.size() - 1;
  };
  const std::size_t left = operand(a);
  const std::size_t right = operand(b);
  const auto& steps = program_.steps;
  return add_step(
      {operation, left, right, operation(steps[left].traced_value, steps[right].traced_value)});
}

const Tensor* FloatArguments::input_for(const Scalar& number, const ScalarBinding& binding,
                                        Device device) {
  const std::optional<std::size_t> step = step_of(number);
  // What `fuse` traces outlives this trace.
  if (!step || Trace::current() == nullptr || Trace::is_fusing()) return nullptr;
  Tensor& input = inputs_[{*step, binding.dtype.id(), binding.rounded, binding.imaginary,
                           &Runtime::of(device)}];
  if (input.defined()) return &input;
  const auto source = [step = *step, binding] {
    return HostWords{binding.bits((*FloatProgram::replayed)[step], "compile")};
  };
  input =
      element_at(trace_->add_host_input(source, device), 0, compute_type(real_type(binding.dtype)));
  return &input;
}

void FloatArguments::bind_scalars(MapCall& call, std::span<const ScalarBinding> bindings,
                                  std::span<const Argument> arguments) {
  const char* function = call.map.function();
  // A product's sums have no storage, and so no device.
  const auto placed = std::ranges::find_if(
      call.inputs, [](const Tensor* x) { return array_of(*x).storage != nullptr; });
  const std::optional device =
      placed != call.inputs.end() ? std::optional((*placed)->device()) : std::nullopt;
  std::vector<const Tensor*> tensors;
  for (const ScalarBinding& binding : bindings) {
    const Scalar& number = arguments[binding.operand].number;
    const Tensor* x = tensors.emplace_back(device ? input_for(number, binding, *device) : nullptr);
    call.map.scalars.push_back(x != nullptr ? 0 : binding.bits(number, function));
    if (x != nullptr) call.inputs.push_back(x);
  }
  if (call.inputs.size() > call.map.program->inputs.size())
    call.map.program =
        Program::intern(with_scalars_as_inputs(*call.map.program, tensors, function));
}

FloatProgram FloatArguments::finish() && {
  for (std::size_t i = 0; i < numbers_.size(); ++i)
    program_.steps[i].was_read = numbers_[i]->was_read();
  return std::move(program_);
}

Argument for_cast(const Argument& values, DType dtype, Device device) {
  FloatArguments* floats = FloatArguments::current();
  if (floats == nullptr || values.tensor != nullptr || is_block_type(dtype)) return values;
  const Tensor* input = floats->input_for(values.number, {0, dtype, /*rounded=*/true}, device);
  return input != nullptr ? Argument(*input) : values;
}

}  // namespace plait::detail
