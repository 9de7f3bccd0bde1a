#include "backends/cpu/linalg/blocked_lu.hpp"

#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t lu_panel = 96;
/// Past this, LAPACK's wider panels gain more than its threads lose.
constexpr int64_t largest = 2048;

}  // namespace

bool BlockedLu::suits(const Factorization& what, const FactorizationOperands& operands) {
  return what.method == Factorization::Method::lu && operands.count < thread_count() &&
         std::min(operands.rows, operands.columns) > lu_panel * thread_count() &&
         std::max(operands.rows, operands.columns) <= largest;
}

BlockedLu::BlockedLu(const Factorization& what, const FactorizationOperands& operands)
    : FactorizationOperands(operands),
      steps_(std::min(rows, columns)),
      factor_(dtype, "getrf", what.function()),
      exchange_(dtype, "laswp", what.function()),
      divide_(dtype, "trsm", what.function()),
      multiply_(dtype, "gemm", what.function()),
      one_(1, dtype),
      minus_one_(-1, dtype) {}

void BlockedLu::run(int64_t entry) const {
  const Factors factors{output(0, entry), reinterpret_cast<int*>(output(1, entry)), status(entry)};
  *factors.status = 0;
  factor_panel(factors, 0);
  for (int64_t k = 0; k < steps_; k += lu_panel) {
    const int64_t next = k + width_at(k);
    // The next panel is factored while the others are updated.
    parallel_tasks(ceil_div(columns - next, lu_panel), [&](int64_t i) {
      const int64_t column = next + i * lu_panel;
      eliminate(factors, k, column, std::min(lu_panel, columns - column));
      if (i == 0 && next < steps_) factor_panel(factors, next);
    });
  }
  parallel_tasks((steps_ - 1) / lu_panel, [&](int64_t i) {
    exchange_({lu_panel, element(factors, 0, i * lu_panel), rows, (i + 1) * lu_panel + 1, steps_,
               factors.pivots, 1});
  });
}

void BlockedLu::factor_panel(const Factors& factors, int64_t k) const {
  int info = 0;
  factor_({rows - k, width_at(k), element(factors, k, k), rows, factors.pivots + k, &info});
  for (int64_t j = k; j < k + width_at(k); ++j) factors.pivots[j] += static_cast<int>(k);
  if (*factors.status == 0 && info != 0) *factors.status = static_cast<int>(k) + info;
}

void BlockedLu::eliminate(const Factors& factors, int64_t k, int64_t column, int64_t width) const {
  const int64_t depth = width_at(k);
  const int64_t below = k + depth;
  exchange_({width, element(factors, 0, column), rows, k + 1, below, factors.pivots, 1});
  divide_({'L', 'L', 'N', 'U', depth, width, &one_, element(factors, k, k), rows,
           element(factors, k, column), rows});
  multiply_({'N', 'N', rows - below, width, depth, &minus_one_, element(factors, below, k), rows,
             element(factors, k, column), rows, &one_, element(factors, below, column), rows});
}

int64_t BlockedLu::width_at(int64_t k) const { return std::min(lu_panel, steps_ - k); }

std::byte* BlockedLu::element(const Factors& factors, int64_t row, int64_t column) const {
  return factors.a + (column * rows + row) * dtype.itemsize();
}

}  // namespace plait::detail::cpu
