// Factorizations: a block of threads for each of many small matrices, or the vendor's libraries.

#include "embedded/factor.hpp"

#include "backends/cuda/vendor/cusolver.hpp"
#include "embedded/complex.hpp"
#include "embedded/matrix_team.hpp"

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
  const int team = is_tiny ? 32 : has_matrices ? 256 : 1024;
  Kernel kernel(embedded::factor);
  kernel.with("METHOD", static_cast<int>(method)).with("IS_STAGED", is_staged);
  kernel.with("TEAM", team)
      .with("LANES", is_tiny ? 4 : 16)
      .with("Index", is_staged ? int32 : int64);
  kernel.with("Element", dtype).with("Real", real_type(dtype));
  kernel.after(embedded::complex).after(embedded::matrix_team);

  Arguments arguments;
  const auto add_operand = [&](const std::byte* first, const std::byte* next) {
    arguments.add_pointer(first);
    arguments.add(next - first);
  };
  const std::size_t last_input = operands.inputs.size() - 1;
  const bool reads_second = !has_matrices || is_triangular || method == Method::expand_reflections;
  add_operand(operands.output(0, 0), operands.output(0, 1));
  if (reads_second) {
    add_operand(operands.input(last_input, 0), operands.input(last_input, 1));
  } else {
    add_operand(operands.output(1, 0), operands.output(1, 1));
  }
  arguments.add_pointer(operands.status(0));
  arguments.add(sizeof(int));
  const int64_t second_size = operands.inputs[last_input]->count() / operands.count /
                              (method == Method::solve_banded ? columns : 1);
  for (const int64_t word : {operands.rows, operands.columns, what.size, second_size})
    arguments.add(word);
  for (const bool flag : {what.is_lower, what.has_unit_diagonal, what.is_transposed})
    arguments.add(flag);
  backend.launch(kernel,
                 {.blocks_x = operands.count,
                  .threads_x = team,
                  .shared_bytes = is_staged ? static_cast<int>(bytes) : 0},
                 arguments, what.function());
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
