// Launches batched, unblocked factorizations of small and banded matrices, with a thread for each
// column.

#include "backends/webgpu/codegen/shader_launch.hpp"
#include "primitives/factorization.hpp"

namespace plait::detail::webgpu {
namespace {

using Method = Factorization::Method;
using std::int64_t;

/// How a method divides its work on one matrix.
struct FactorizationSteps {
  /// The elements that a thread walks through in a step.
  int64_t walk() const { return length * ceil_div(width, workgroup_size); }

  int64_t steps;
  /// How many columns a step updates in parallel, and how long they are.
  int64_t width;
  int64_t length;
};

FactorizationSteps steps_of(const Factorization& what, int64_t rows, int64_t columns,
                            int64_t sides) {
  constexpr int64_t most_sweeps = 40;
  switch (what.method) {
    case Method::permutation:
      return {rows, what.size, 1};
    case Method::expand_reflections:
      return {columns, columns, rows};
    case Method::solve_triangular:
      return {columns, rows, columns};
    case Method::solve_banded:
      return {2 * columns, std::max(rows, sides), rows};
    case Method::orthogonalize:
      return {most_sweeps * ((columns - 1) | 1) + 1, ceil_div(columns, 2), rows};
    default:
      return {std::min(rows, columns), columns, rows};
  }
}

}  // namespace

KernelSupport WebGpuBackend::supports(const Factorization& what, Arrays inputs) {
  const Array& first_input = *inputs[0];
  // With a longer walk, the composition from other primitives is faster despite its many
  // dispatches.
  constexpr int64_t longest_walk = 512;
  if (what.method > Method::orthogonalize) return {};
  if (what.method == Method::solve_banded) return {.has_kernel = true};
  const int64_t columns =
      what.method == Method::permutation ? 1 : first_input.shape[first_input.rank() - 2];
  return {.has_kernel =
              steps_of(what, first_input.shape.back(), columns, 0).walk() <= longest_walk};
}

void WebGpuBackend::factor(const Factorization& what, Arrays inputs, Arrays outputs) {
  static constexpr std::array names{"lu",     "permutation",      "cholesky",     "reflect",
                                    "expand", "solve_triangular", "solve_banded", "orthogonalize"};
  const Method method = what.method;
  const FactorizationOperands operands(inputs, outputs);
  const Array& last_input = *inputs.back();
  const int64_t second_size =
      last_input.count() / operands.count / (method == Method::solve_banded ? operands.columns : 1);
  const FactorizationSteps work = steps_of(what, operands.rows, operands.columns, second_size);
  const int matrix_threads = threads_for(work.width);
  const int threads = matrix_threads <= 64 ? 64 : workgroup_size;
  // The steps are divided among launches, since Mesa's software driver abandons a shader's loops
  // after 65,535 iterations in all, and a desktop resets a GPU that stays busy.
  const int64_t steps_at_once = std::max<int64_t>(1, 30'000 / (5 * work.walk() + 16));
  if (method != Method::orthogonalize) fill(*outputs.back(), 0, what.function());
  for (int64_t begin = 0; begin < work.steps; begin += steps_at_once) {
    ShaderLaunch kernel(*this, what.function());
    kernel.choose("METHOD", names[static_cast<std::size_t>(method)]);
    kernel.define("IS_COMPLEX", operands.dtype.is_complex());
    kernel.pass("matrix_threads", matrix_threads);
    kernel.pass("count", operands.count);
    kernel.pass("rows", operands.rows);
    kernel.pass("columns", operands.columns);
    kernel.pass("size", what.size);
    kernel.pass("second_size", second_size);
    kernel.pass("is_lower", int64_t{what.is_lower});
    kernel.pass("has_unit_diagonal", int64_t{what.has_unit_diagonal});
    kernel.pass("is_transposed", int64_t{what.is_transposed});
    kernel.pass("begin", begin);
    kernel.pass("end", std::min(work.steps, begin + steps_at_once));
    kernel.pass("steps", work.steps);
    kernel.write("first", *outputs[0]);
    if (method == Method::solve_triangular) {
      const bool is_shared = last_input.count() == operands.columns * operands.columns;
      kernel.read("second", last_input, {.step = is_shared ? 0 : second_size});
    } else if (method == Method::permutation || method == Method::expand_reflections) {
      // An empty operand cannot be bound, and is not read.
      kernel.read("second", second_size > 0 ? last_input : *outputs[0]);
    } else if (method != Method::cholesky) {
      kernel.write("second", *outputs[1]);
    }
    kernel.expect_loop(std::min(steps_at_once, work.steps - begin), work.walk() * element_steps);
    kernel.run("factor", ceil_div(operands.count, threads / matrix_threads), threads);
  }
}

}  // namespace plait::detail::webgpu
