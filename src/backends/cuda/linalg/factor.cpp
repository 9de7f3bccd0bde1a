// Factorizations: a block of threads for each of many small matrices, or cuSOLVER and cuBLAS.

#include "backends/cuda/linalg/factor_params.hpp"
#include "backends/cuda/vendor/cusolver.hpp"

namespace plait::detail::cuda {
namespace {

using Method = Factorization::Method;
using std::int64_t;

/// Whether blocks that work side by side finish before the libraries, which take one matrix at a
/// time.
bool suits_blocks(const CudaBackend& backend, Method method, const Layout& matrices) {
  using enum Factorization::Method;
  if (method == permutation || method == solve_banded || method == orthogonalize) return true;
  const int64_t rows = matrices.shape.back();
  const int64_t columns = matrices.shape[matrices.rank() - 2];
  const int64_t count = matrices.count() / (rows * columns);
  // Jacobi's method does far more arithmetic than the others, and its rounding grows with the size.
  if (method >= Method::eigh) return rows * columns <= 64 * 64 * std::min<int64_t>(count, 4);
  const int64_t height = method == Method::solve_triangular ? std::max(rows, columns) : rows;
  return height * columns <= 64 * 64 * std::min<int64_t>(count, backend.multiprocessors());
}

// The kernel is given the primitive's method as a number.
constexpr bool is_same_method(Method ours, kernels::FactorMethod theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}
static_assert(is_same_method(Method::lu, kernels::FactorMethod::lu));
static_assert(is_same_method(Method::permutation, kernels::FactorMethod::permutation));
static_assert(is_same_method(Method::cholesky, kernels::FactorMethod::cholesky));
static_assert(is_same_method(Method::reflect, kernels::FactorMethod::reflect));
static_assert(is_same_method(Method::expand_reflections,
                             kernels::FactorMethod::expand_reflections));
static_assert(is_same_method(Method::solve_triangular, kernels::FactorMethod::solve_triangular));
static_assert(is_same_method(Method::solve_banded, kernels::FactorMethod::solve_banded));
static_assert(is_same_method(Method::orthogonalize, kernels::FactorMethod::orthogonalize));

kernels::FactorParams factor_params(const Factorization& what,
                                    const FactorizationOperands& operands) {
  const auto batched = [](std::byte* first, const std::byte* next) {
    return kernels::BatchedOperand{.data = first, .step = next - first};
  };
  const Method method = what.method;
  const std::size_t last = operands.inputs.size() - 1;
  const bool reads_second = method == Method::permutation || method == Method::solve_triangular ||
                            method == Method::expand_reflections;
  return {.first = batched(operands.output(0, 0), operands.output(0, 1)),
          .second = reads_second ? batched(operands.input(last, 0), operands.input(last, 1))
                                 : batched(operands.output(1, 0), operands.output(1, 1)),
          .status = {.data = operands.status(0), .step = sizeof(int)},
          .rows = operands.rows,
          .columns = operands.columns,
          .size = what.size,
          .second_size = operands.inputs[last]->count() / operands.count /
                         (method == Method::solve_banded ? operands.columns : 1),
          .is_lower = what.is_lower ? 1 : 0,
          .has_unit_diagonal = what.has_unit_diagonal ? 1 : 0,
          .is_transposed = what.is_transposed ? 1 : 0};
}

void factor_in_blocks(CudaBackend& backend, const Factorization& what,
                      const FactorizationOperands& operands) {
  const Method method = what.method;
  const bool is_triangular = method == Method::solve_triangular;
  const int64_t rows = is_triangular ? operands.columns : operands.rows;
  const int64_t columns = is_triangular ? operands.rows : operands.columns;
  const bool has_matrices = method != Method::permutation;
  const DType dtype = has_matrices ? operands.dtype : float32;
  const int64_t bytes = (round_up(rows, 4) | 4) * columns * dtype.itemsize();
  const bool is_staged =
      has_matrices && method != Method::solve_banded && bytes <= backend.shared_bytes();
  const bool is_tiny = method == Method::solve_banded ? rows <= 24
                       : has_matrices                 ? rows * columns <= 24 * 24
                                                      : what.size <= 32;
  const int threads = is_tiny ? 32 : has_matrices ? 256 : 1024;
  KernelSpec kernel("backends/cuda/linalg/factor.cuh", "FactorKernel");
  kernel.with("METHOD", method).with("IS_STAGED", is_staged);
  kernel.with("THREADS", threads)
      .with("LANES", is_tiny ? 4 : 16)
      .with("Index", is_staged ? int32 : int64);
  kernel.with("Element", dtype).with("Real", real_type(dtype));
  backend.launch(kernel,
                 {.blocks_x = operands.count,
                  .threads_x = threads,
                  .shared_bytes = is_staged ? static_cast<int>(bytes) : 0},
                 Arguments(factor_params(what, operands)), what.function());
}

}  // namespace

KernelSupport CudaBackend::supports(const Factorization& what, Arrays inputs) {
  const Array& first_input = *inputs[0];
  // Small spectral problems are left to the compositions of `orthogonalize`.
  if (what.method == Method::eigh || what.method == Method::svd)
    return {.has_kernel = !suits_blocks(*this, what.method, first_input)};
  return {.has_kernel = what.method <= Method::orthogonalize};
}

void CudaBackend::factor(const Factorization& what, Arrays inputs, Arrays outputs) {
  const FactorizationOperands operands(inputs, outputs);
  if (suits_blocks(*this, what.method, *inputs[0])) return factor_in_blocks(*this, what, operands);
  factor_one_by_one(*this, what, operands);
}

}  // namespace plait::detail::cuda
