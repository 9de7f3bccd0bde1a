#include "primitives/reduce.hpp"

#include <cstdlib>
#include <limits>

#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

/// The number of the input with the most distinct elements, which decides the order of the loops.
std::size_t largest_input(Arrays inputs) {
  const auto distinct = [](const Array* input) {
    std::int64_t count = 1;
    for (int axis = 0; axis < input->rank(); ++axis) {
      if (input->strides[axis] != 0) count *= input->shape[axis];
    }
    return count;
  };
  return std::ranges::max_element(inputs, {}, distinct) - inputs.begin();
}

}  // namespace

Op opcode_of(Combine combine) {
  constexpr std::array opcodes{Op::add, Op::multiply, Op::minimum, Op::maximum};
  return opcodes[static_cast<std::size_t>(combine)];
}

Scalar identity_of(Combine combine) {
  if (combine <= Combine::multiply) return combine == Combine::add ? 0 : 1;
  return std::numeric_limits<double>::infinity() * (combine == Combine::minimum ? 1 : -1);
}

void Reduce::infer(Arrays /*inputs*/, std::size_t /*which*/, Array& output) const {
  const bool has_identity = combine == Combine::add || combine == Combine::multiply;
  if (!has_identity && reduced_count(prologue.shape, axes) == 0) {
    fail<ValueError>(function(), "an axis to reduce is empty in the shape ", prologue.shape);
  }
  output.shape = reduced_shape(prologue.shape, axes, keepdims);
  output.dtype = dtype;
}

void Reduce::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  if (element_count(prologue.shape) == 0) {
    backend.fill(*outputs[0], combine == Combine::multiply ? 1 : 0, function());
  } else {
    backend.reduce(*this, inputs, *outputs[0]);
  }
}

Reduce::Loops Reduce::loops(Arrays inputs, const Array& output, bool with_index) const {
  const Array spread =
      output.with_layout(Layout::row_major(reduced_shape(prologue.shape, axes, true)));
  const Loop whole = prologue.loop(inputs, std::array{&spread}, with_index);
  Loops result{whole.restricted(axes, false), whole.restricted(axes, true), true};
  const std::size_t lead = largest_input(inputs);
  result.kept.simplify(lead);
  result.reduced.simplify(lead);

  const std::int64_t kept_step = std::abs(result.kept.inner_stride(lead));
  const std::int64_t reduced_step = std::abs(result.reduced.inner_stride(lead));
  result.along_memory = kept_step == 0 || (reduced_step != 0 && reduced_step <= kept_step);
  return result;
}

void Reduce::combine_partials(Backend& backend, Combine combine, const Array& partials,
                              const Array& output, const char* function) {
  AxisSet parts;
  parts.insert(0);
  const Map identity(function, cast_program(partials.dtype, partials.dtype), partials.shape);
  backend.reduce(Reduce(identity, combine, parts, false, output.dtype), std::array{&partials},
                 output);
}

}  // namespace plait::detail
