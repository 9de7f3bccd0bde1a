#include "ops/kit/formula.hpp"

#include "core/block_types.hpp"
#include "ops/kit/float_arguments.hpp"

namespace plait::detail {

Formula::Formula(const char* function, Op op)
    : function_(function), body_([op](const Values& args) { return Values{compute(op, args)}; }) {}

MapCall Formula::bind_all(std::span<const Argument> arguments) const {
  Signature signature;
  for (const Argument& argument : arguments) {
    const int id = static_cast<int>(argument.dtype.id());
    signature.push_back(static_cast<std::uint16_t>(2 * id + (argument.tensor != nullptr ? 1 : 0)));
  }
  const Instance* instance = instances_.load(std::memory_order_acquire);
  while (instance != nullptr && instance->signature != signature) instance = instance->next;
  if (instance == nullptr) instance = instantiate(arguments, signature);

  MapCall call{Map(function_, *instance->program, {}), {}};
  for (const Argument& argument : arguments) {
    if (argument.tensor == nullptr) continue;
    call.inputs.push_back(argument.tensor);
    broadcast_with(call.map.shape, array_of(*argument.tensor).shape, function_);
  }
  if (instance->bindings.empty()) return call;
  if (FloatArguments* floats = FloatArguments::current()) [[unlikely]] {
    floats->bind_scalars(call, instance->bindings, arguments);
    return call;
  }
  for (const ScalarBinding& binding : instance->bindings) {
    call.map.scalars.push_back(binding.bits(arguments[binding.operand].number, function_));
  }
  return call;
}

const Formula::Instance* Formula::instantiate(std::span<const Argument> arguments,
                                              const Signature& signature) const {
  Builder builder(function_);
  Values values;
  for (const Argument& argument : arguments) {
    if (is_block_type(argument.dtype)) refuse_block_type(argument.dtype, function_);
    values.push_back(argument.tensor != nullptr
                         ? builder.input(argument.dtype)
                         : builder.scalar_operand(static_cast<int>(values.size()), argument.dtype));
  }
  const Program* program = Program::intern(builder.finish(body_(values)));
  // Two threads may both add one signature, which is harmless.
  auto* instance = new Instance{signature, program, builder.bindings(), instances_.load()};
  while (!instances_.compare_exchange_weak(instance->next, instance)) {
  }
  return instance;
}

}  // namespace plait::detail
