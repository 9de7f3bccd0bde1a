#include "dispatch/dispatch.hpp"

#include <cstdlib>
#include <list>

#include "core/block_types.hpp"
#include "dispatch/profiler.hpp"
#include "dispatch/redispatch.hpp"
#include "dispatch/trace.hpp"
#include "platform/float_mode.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

using ArrayList = SmallVector<const Array*, 8>;

// Tests set this, so that an element that a kernel fails to write shows as NaN or -1.
const bool poisons_new_memory = std::getenv("PLAIT_POISON") != nullptr;

void poison(const Array& array) {
  static const std::vector<std::uint8_t> piece(std::size_t{4} << 20, 0xFF);
  for (std::size_t done = 0; done < array.byte_count(); done += piece.size()) {
    array.runtime().upload(piece.data(), array.storage->memory(), done,
                           std::min(piece.size(), array.byte_count() - done));
  }
}

/// Gives a row-major array its storage.
[[gnu::always_inline]] inline void provide_storage(Array& array, Runtime& runtime,
                                                   const char* function) {
  check_shape(array.shape, function);
  if (auto& backend = static_cast<Backend&>(runtime); !backend.has(array.dtype)) [[unlikely]]
    backend.require(array.dtype, function);
  array.set_row_major_strides();
  array.storage = std::make_shared<Storage>(runtime, array.byte_count());
  adopt_placeholder(array.storage, function);
  if (poisons_new_memory && Trace::current() == nullptr) [[unlikely]]
    poison(array);
}

/// Checks that `array` can take part in work on the same device as `first`.
inline void check_operand(const Array& array, const Array& first, const char* function) {
  if (is_block_type(array.dtype)) [[unlikely]]
    refuse_block_type(array.dtype, function);
  if (&array.runtime() != &first.runtime()) [[unlikely]] {
    refuse_two_devices(first.runtime().device(), array.runtime().device(), function);
  }
  if (array.storage->is_placeholder() && Trace::current() == nullptr) {
    fail<ValueError>(function,
                     "a tensor that was made while tracing has no value outside it; return it from "
                     "the function");
  }
}

[[gnu::always_inline]] inline ArrayList checked_arrays(const Inputs& inputs, const char* function) {
  ArrayList arrays;
  for (const Tensor* input : inputs) {
    arrays.push_back(&array_of(*input));
    check_operand(*arrays.back(), *arrays.front(), function);
  }
  if (RecomputeLog::is_open()) [[unlikely]] {
    for (const Array* array : arrays) RecomputeLog::note_read(*array);
  }
  return arrays;
}

[[gnu::noinline]] void run_profiled(const Primitive& primitive, Backend& backend, Arrays inputs,
                                    Arrays outputs, std::string_view label) {
  Profiler::Span span(backend);
  primitive.run(backend, inputs, outputs);
  span.end(label.empty() ? primitive.function() : label, primitive.name(), inputs, outputs);
}

inline void execute_unless_empty(const Primitive& primitive, Arrays inputs, Arrays outputs) {
  if (std::ranges::any_of(outputs, [](const Array* output) { return output->count() > 0; })) {
    execute(primitive, inputs, outputs);
  }
}

/// As `execute_unless_empty`, after copying the inputs that the outputs would overwrite too early.
inline void execute_in_place(const Primitive& primitive, ArrayList& operands, Arrays results) {
  std::list<Array> copies;
  for (const Array*& operand : operands) {
    const auto is_clobbered_by = [&](const Array* result) {
      return may_overlap(*operand, *result) && !same_elements(*operand, *result);
    };
    if (std::ranges::none_of(results, is_clobbered_by)) continue;
    auto& backend = static_cast<Backend&>(operand->runtime());
    operand = &copies.emplace_back(backend.copy_as(*operand, operand->dtype, primitive.function()));
  }
  execute_unless_empty(primitive, operands, results);
}

}  // namespace

void execute(const Primitive& primitive, Arrays inputs, Arrays outputs, std::string_view label) {
  auto& backend = static_cast<Backend&>(outputs[0]->runtime());
  const StandardFloatMode mode;
  if (Profiler::is_active()) [[unlikely]]
    return run_profiled(primitive, backend, inputs, outputs, label);
  primitive.run(backend, inputs, outputs);
}

void dispatch(const Primitive& primitive, const Rules& rules, const Inputs& inputs,
              std::span<Tensor> outputs) {
  const ArrayList operands = checked_arrays(inputs, primitive.function());
  const std::optional<Device> target = primitive.target_device();
  Runtime& runtime = target || inputs.empty() ? Runtime::of(target.value_or(Device()))
                                              : operands.front()->runtime();
  ArrayList results;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    auto impl = std::make_shared<TensorImpl>();
    primitive.infer(operands, i, impl->array);
    provide_storage(impl->array, runtime, primitive.function());
    results.push_back(&impl->array);
    outputs[i] = TensorAccess::wrap(std::move(impl));
  }

  if (Trace* trace = Trace::current()) {
    trace->add(primitive, inputs, outputs, false);
  } else {
    execute_unless_empty(primitive, operands, results);
  }
  if (is_tracked(inputs)) record(primitive, rules, inputs, outputs);
}

void dispatch_into(const Primitive& primitive, const Inputs& inputs,
                   std::span<const Tensor> destinations) {
  const char* function = primitive.function();
  ArrayList operands = checked_arrays(inputs, function);
  const ArrayList results = checked_arrays(inputs_of(destinations), function);
  if (!operands.empty()) check_operand(*operands.front(), *results.front(), function);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Array& result = *results[i];
    Array expected;
    primitive.infer(operands, i, expected);
    if (expected.shape != result.shape || expected.dtype != result.dtype) {
      fail<ValueError>(function, "cannot write ", expected.dtype, ' ', expected.shape,
                       " values to a ", result.dtype, ' ', result.shape, " tensor");
    }
    if (result.may_overlap_itself()) {
      fail<ValueError>(function, "cannot write to a view that repeats elements, such as a ",
                       "broadcast: its shape is ", result.shape, " and its strides ",
                       result.strides);
    }
  }
  for (const Array* result : results) result->storage->note_write();
  if (Trace* trace = Trace::current()) return trace->add(primitive, inputs, destinations, true);
  execute_in_place(primitive, operands, results);
}

void adopt_placeholder(const std::shared_ptr<Storage>& storage, const char* function) {
  if (RecomputeLog::is_open()) [[unlikely]]
    RecomputeLog::note_new(storage);
  if (Trace* trace = Trace::current()) return trace->add_storage(storage);
  storage->materialize(function);
}

void redispatch(const Primitive& primitive, const Inputs& inputs, std::span<const Tensor> outputs,
                bool writes_in_place) {
  ArrayList operands = checked_arrays(inputs, primitive.function());
  const ArrayList results = checked_arrays(inputs_of(outputs), primitive.function());
  if (Trace* trace = Trace::current())
    return trace->add(primitive, inputs, outputs, writes_in_place);
  execute_in_place(primitive, operands, results);
}

Tensor allocate(const Shape& shape, DType dtype, Device device, const char* function) {
  Array array{{shape, {}}, dtype, nullptr};
  provide_storage(array, Runtime::of(device), function);
  return tensor_of(std::move(array));
}

Inputs inputs_of(std::span<const Tensor> tensors) {
  Inputs inputs;
  for (const Tensor& x : tensors) inputs.push_back(&x);
  return inputs;
}

}  // namespace plait::detail
