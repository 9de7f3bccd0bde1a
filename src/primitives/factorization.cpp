#include "primitives/factorization.hpp"

#include <limits>

#include "primitives/backend.hpp"

namespace plait::detail {

std::vector<Array> Factorization::outputs_for(Arrays inputs) const {
  const Array& first_input = *inputs[0];
  const bool has_matrices = method != Method::permutation;
  const Shape batch = sublist(first_input.shape, 0, has_matrices ? -2 : -1);
  const auto each = [&](const Shape& shape, DType dtype) {
    return Array{{joined(batch, shape), {}}, dtype, nullptr};
  };
  const Array status = each({}, int32);
  if (!has_matrices) return {each({size}, int64), status};

  const DType dtype = first_input.dtype;
  const std::int64_t m = first_input.shape.back();
  const std::int64_t n = first_input.shape[first_input.rank() - 2];
  if (std::max(m, n) > std::numeric_limits<int>::max())
    fail<ValueError>(function(), "a matrix can have at most 2^31 - 1 rows and columns");
  const std::int64_t vectors = has_vectors ? n : 0;
  const Array a = each({n, m}, dtype);
  switch (method) {
    case Method::lu:
      return {a, each({std::min(m, n)}, int32), status};
    case Method::reflect:
      return {a, each({std::min(m, n)}, dtype), status};
    case Method::solve_banded:
      return {a, each(sublist(inputs[1]->shape, -2), dtype), each({n}, int32), status};
    case Method::eigh:
      return {a, each({n}, real_type(dtype)), status};
    case Method::svd:
      return {a, each({n}, real_type(dtype)), each({size, m}, dtype), each({n, vectors}, dtype),
              status};
    case Method::eig:
      return {a, each({dtype.is_complex() ? 1 : 2, n}, dtype), each({vectors, n}, dtype), status};
    case Method::schur:
      return {a, a, status};
    case Method::qz:
      return {a, a, a, a, status};
    default:
      return {a, status};
  }
}

void Factorization::infer(Arrays inputs, std::size_t which, Array& output) const {
  const Array model = outputs_for(inputs)[which];
  output.shape = model.shape;
  output.dtype = model.dtype;
}

void Factorization::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  if (inputs[0]->count() == 0) return backend.fill(*outputs.back(), 0, function());
  const std::size_t overwritten = method == Method::permutation || writes_whole_factor     ? 0
                                  : method == Method::solve_banded || method == Method::qz ? 2
                                                                                           : 1;
  for (std::size_t i = 0; i < overwritten; ++i) backend.copy(*inputs[i], *outputs[i], function());
  backend.factor(*this, inputs, outputs);
}

FactorizationOperands::FactorizationOperands(Arrays all_inputs, Arrays all_outputs)
    : inputs(all_inputs),
      outputs(all_outputs),
      dtype(inputs[0]->dtype),
      count(outputs.back()->count()),
      rows(inputs[0]->shape.back()),
      columns(inputs[0]->count() / count / rows) {}

std::byte* FactorizationOperands::input(std::size_t which, std::int64_t entry) const {
  const Array& operand = *inputs[which];
  const bool is_shared = element_count(sublist(operand.shape, 0, outputs.back()->rank())) == 1;
  return operand.data() + (is_shared ? 0 : entry * (operand.byte_count() / count));
}

std::byte* FactorizationOperands::output(std::size_t which, std::int64_t entry) const {
  return outputs[which]->data() + entry * (outputs[which]->byte_count() / count);
}

char lapack_letter(DType dtype) {
  if (dtype.is_complex()) return dtype == complex64 ? 'c' : 'z';
  return dtype == float32 ? 's' : 'd';
}

}  // namespace plait::detail
