// The sparse triangular solve (SpTRSV), by forward or back substitution. Threads share the columns
// of the right-hand side.

#include "primitives/sparse_solve.hpp"

#include "backends/cpu/runtime/backend.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;

/// The columns that share a pass over the matrix.
constexpr int columns_in_pass = 4;

template <class T, int Count>
void substitute(bool is_lower, Arrays inputs, const Array& output, int64_t first) {
  const int64_t n = output.shape[0];
  const int64_t width = output.count() / n;
  const auto* starts = inputs[SparseSolve::starts]->data<int64_t>();
  const auto* columns = inputs[SparseSolve::columns]->data<std::int32_t>();
  const T* values = inputs[SparseSolve::values]->data<T>();
  const T* b = inputs[SparseSolve::b]->data<T>() + first;
  T* x = output.data<T>() + first;
  const int64_t step = is_lower ? 1 : -1;
  for (int64_t row = is_lower ? 0 : n - 1; row >= 0 && row < n; row += step) {
    std::array<T, Count> sums;
    std::copy_n(b + row * width, Count, sums.begin());
    // Entries are taken towards the diagonal, so that the latest unknown is needed last.
    int64_t at = is_lower ? starts[row] : starts[row + 1] - 1;
    for (int64_t left = starts[row + 1] - starts[row]; left > 0; --left, at += step) {
      for (int k = 0; k < Count; ++k) sums[k] -= values[at] * x[columns[at] * width + k];
    }
    std::copy_n(sums.begin(), Count, x + row * width);
  }
}

}  // namespace

void CpuBackend::sparse_solve(const SparseSolve& solve, Arrays inputs, Arrays outputs) {
  const Array& x = *outputs[0];
  const int64_t width = x.count() / x.shape[0];
  const int64_t whole = width / columns_in_pass;
  visit_among<float, double, std::complex<float>, std::complex<double>>(
      x.dtype, [&]<class T>(std::type_identity<T>) {
        parallel_tasks(whole + width % columns_in_pass, [&](int64_t task) {
          if (task < whole) {
            substitute<T, columns_in_pass>(solve.is_lower, inputs, x, task * columns_in_pass);
          } else {
            substitute<T, 1>(solve.is_lower, inputs, x, whole * columns_in_pass + task - whole);
          }
        });
      });
}

}  // namespace plait::detail::cpu
