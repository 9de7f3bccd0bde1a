// Dense factorizations. Small real matrices and real Cholesky use Plait's own kernels. The rest use
// LAPACK, for the whole matrix or for the panels of Plait's blocked algorithms. A stack is spread
// over the pool, and a few large matrices over LAPACK's own threads, so only one of the two sets of
// threads is busy at a time.

#include <cmath>
#include <limits>
#include <numeric>

#include "backends/cpu/linalg/blocked_lu.hpp"
#include "backends/cpu/linalg/blocked_qr.hpp"
#include "backends/cpu/linalg/blocked_spectral.hpp"
#include "backends/cpu/linalg/lapack.hpp"
#include "backends/cpu/linalg/simd_cholesky.hpp"
#include "backends/cpu/linalg/simd_factor.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/factorization.hpp"

namespace plait::detail::cpu {
namespace {

using Method = Factorization::Method;
using std::int64_t;

[[noreturn]] void refuse_size(const Factorization& what, int64_t rows, int64_t columns) {
  fail<ValueError>(what.function(), "a matrix with sides of ", rows, " and ", columns,
                   " is too large for LAPACK's 32-bit integers; ask for the values alone, find a ",
                   "few vectors with sparse.linalg.eigsh or svds, or use a GPU");
}

/// The largest size that LAPACK computes for an m × n matrix. It does so in 32 bits, so for too
/// large a matrix its query gives a small number, and the routine then writes beyond its workspace.
double largest_lapack_size(const Factorization& what, double m, double n, bool is_complex) {
  constexpr double block = 64;
  if (what.method == Method::eigh && what.has_vectors) return 2 * n * n + 6 * n + 1;
  if (what.method == Method::svd && what.has_vectors) {
    // A tall matrix is first reduced to a square one, which takes room too.
    const bool is_tall = m >= std::floor(n * 11 / 6);
    const double panels = block * (static_cast<double>(what.size) + (is_tall ? 3 * n : m + n));
    const double reals = is_complex ? n * std::max(5 * n + 7, 2 * m + 2 * n + 1) : 0;
    return std::max(reals, (is_tall ? n * n : 0) + std::max(3 * n * n + 7 * n, panels));
  }
  const bool has_panels = what.method == Method::reflect || what.method >= Method::eigh ||
                          what.method == Method::expand_reflections;
  return std::max(m, has_panels ? 3 * block * n : n);
}

void check_size(const Factorization& what, const Array& matrices) {
  if (what.method == Method::permutation) return;
  const int64_t m = matrices.shape.back();
  const int64_t n = matrices.shape[matrices.rank() - 2];
  if (largest_lapack_size(what, static_cast<double>(m), static_cast<double>(n),
                          matrices.dtype.is_complex()) > std::numeric_limits<int>::max())
    refuse_size(what, m, n);
}

/// Calls one LAPACK routine on each of a range of the stack's matrices.
template <class T>
class LapackBatch : FactorizationOperands {
 public:
  LapackBatch(const Factorization& what, const FactorizationOperands& operands, int64_t begin,
              int64_t end)
      : FactorizationOperands(operands),
        what_(what),
        lapack_(what.function()),
        begin_(begin),
        end_(end) {}

  void run() {
    const int64_t m = rows;
    const int64_t n = columns;
    switch (what_.method) {
      case Method::lu:
        return for_each([&, getrf = lapack_.getrf()] { getrf(m, n, a(), m, out<int>(1), info()); });
      case Method::cholesky:
        return for_each([&, potrf = lapack_.potrf()] { potrf(uplo(), n, a(), n, info()); });
      case Method::reflect:
        return for_each_with_work(
            [&, geqrf = lapack_.geqrf()] { geqrf(m, n, a(), m, out(1), work_, lwork_, info()); });
      case Method::expand_reflections:
        return for_each_with_work([&, orgqr = lapack_.orgqr()] {
          orgqr(m, n, inputs[1]->shape.back(), a(), m, in(1), work_, lwork_, info());
        });
      case Method::solve_banded:
        return for_each([&, gbsv = lapack_.gbsv()] {
          gbsv(n, what_.size, m - 2 * what_.size - 1, outputs[1]->count() / count / n, a(), m,
               out<int>(2), out(1), n, info());
        });
        // clang-format off
      case Method::solve_triangular: return solve_triangular();
      case Method::eigh:             return eigh();
      case Method::svd:              return svd();
      case Method::eig:              return eig();
      case Method::schur:            return schur();
      default:                       return qz();
        // clang-format on
    }
  }

 private:
  using Real = Lapack<T>::Real;
  static constexpr bool is_complex = Lapack<T>::is_complex;

  T* a() const { return out(0); }
  const T* in(std::size_t which) const { return reinterpret_cast<const T*>(input(which, entry_)); }
  template <class Number = T>
  Number* out(std::size_t which) const {
    return reinterpret_cast<Number*>(output(which, entry_));
  }
  int* info() const { return status(entry_); }
  char uplo() const { return what_.is_lower ? 'L' : 'U'; }
  char jobz() const { return what_.has_vectors ? 'V' : 'N'; }

  template <class Number = T>
  Number* scratch(int64_t elements) {
    if (elements < 0 || elements > std::numeric_limits<int>::max())
      refuse_size(what_, rows, columns);
    const Array array =
        Array::allocate(outputs[0]->runtime(), {elements}, dtype_of<Number>, what_.function());
    scratch_.push_back(array);
    return array.data<Number>();
  }
  /// The real workspace, which only the complex form of a routine takes.
  Real* real_scratch(int64_t elements) { return is_complex ? scratch<Real>(elements) : nullptr; }

  template <class Call>
  void for_each(const Call& call) {
    for (entry_ = begin_; entry_ < end_; ++entry_) call();
  }

  /// First makes a workspace query, in which `lwork_` is -1, and allocates `work_` as it answers.
  template <class Call>
  void for_each_with_work(const Call& call) {
    T answer{};
    work_ = &answer;
    call();
    // A size that came back as a float may have been rounded down.
    lwork_ = static_cast<int64_t>(std::real(answer) * 1.000001);
    work_ = scratch(lwork_);
    for_each(call);
  }

  void solve_triangular() {
    const int64_t n = columns;
    const char diag = what_.has_unit_diagonal ? 'U' : 'N';
    if (rows == 1) {
      return for_each([&, trsv = lapack_.trsv()] {
        trsv(uplo(), what_.is_transposed ? 'T' : 'N', diag, n, in(1), n, a(), 1);
      });
    }
    // LAPACK reads a row-major B as Bᵀ, so this solves Xᵀ Aᵀ = Bᵀ.
    const T one = 1;
    for_each([&, trsm = lapack_.trsm()] {
      trsm('R', uplo(), what_.is_transposed ? 'N' : 'T', diag, rows, n, &one, in(1), n, a(), rows);
    });
  }

  void eigh() {
    const int64_t n = columns;
    const int64_t lrwork = what_.has_vectors ? 1 + 5 * n + 2 * n * n : n;
    const int64_t liwork = 3 + 5 * n;
    Real* rwork = real_scratch(lrwork);
    int* iwork = scratch<int>(liwork);
    for_each_with_work([&, syevd = lapack_.syevd()] {
      if constexpr (is_complex) {
        syevd(jobz(), 'L', n, a(), n, out<Real>(1), work_, lwork_, rwork, lrwork, iwork, liwork,
              info());
      } else {
        syevd(jobz(), 'L', n, a(), n, out(1), work_, lwork_, iwork, liwork, info());
      }
    });
  }

  void svd() {
    const int64_t m = rows;
    const int64_t n = columns;
    const char job = !what_.has_vectors ? 'N' : what_.size == m ? 'A' : 'S';
    Real* rwork =
        real_scratch(what_.has_vectors ? n * std::max(5 * n + 7, 2 * m + 2 * n + 1) : 7 * n);
    int* iwork = scratch<int>(8 * n);
    for_each_with_work([&, gesdd = lapack_.gesdd()] {
      if constexpr (is_complex) {
        gesdd(job, m, n, a(), m, out<Real>(1), out(2), m, out(3), n, work_, lwork_, rwork, iwork,
              info());
      } else {
        gesdd(job, m, n, a(), m, out(1), out(2), m, out(3), n, work_, lwork_, iwork, info());
      }
    });
  }

  void eig() {
    const int64_t n = columns;
    Real* rwork = real_scratch(2 * n);
    for_each_with_work([&, geev = lapack_.geev()] {
      if constexpr (is_complex) {
        geev('N', jobz(), n, a(), n, out(1), nullptr, 1, out(2), n, work_, lwork_, rwork, info());
      } else {
        geev('N', jobz(), n, a(), n, out(1), out(1) + n, nullptr, 1, out(2), n, work_, lwork_,
             info());
      }
    });
  }

  void schur() {
    const int64_t n = columns;
    Real* rwork = real_scratch(n);
    T* w = scratch(2 * n);
    int sdim = 0;
    for_each_with_work([&, gees = lapack_.gees()] {
      if constexpr (is_complex) {
        gees('V', 'N', nullptr, n, a(), n, &sdim, w, out(1), n, work_, lwork_, rwork, nullptr,
             info());
      } else {
        gees('V', 'N', nullptr, n, a(), n, &sdim, w, w + n, out(1), n, work_, lwork_, nullptr,
             info());
      }
    });
  }

  void qz() {
    const int64_t n = columns;
    Real* rwork = real_scratch(8 * n);
    T* alpha = scratch(2 * n);
    T* beta = scratch(n);
    int sdim = 0;
    for_each_with_work([&, gges = lapack_.gges()] {
      if constexpr (is_complex) {
        gges('V', 'V', 'N', nullptr, n, a(), n, out(1), n, &sdim, alpha, beta, out(2), n, out(3), n,
             work_, lwork_, rwork, nullptr, info());
      } else {
        gges('V', 'V', 'N', nullptr, n, a(), n, out(1), n, &sdim, alpha, alpha + n, beta, out(2), n,
             out(3), n, work_, lwork_, nullptr, info());
      }
    });
  }

  const Factorization& what_;
  Lapack<T> lapack_;
  int64_t begin_;
  int64_t end_;
  int64_t entry_ = begin_;
  T* work_ = nullptr;
  int64_t lwork_ = -1;
  std::vector<Array> scratch_;
};

void apply_pivots(const int* pivots, int64_t steps, int64_t* rows, int64_t count) {
  std::iota(rows, rows + count, 0);
  for (int64_t i = 0; i < steps; ++i)
    std::swap(rows[i], rows[std::clamp<int64_t>(pivots[i] - 1, 0, count - 1)]);
}

}  // namespace

KernelSupport CpuBackend::supports(const Factorization& what, Arrays inputs) {
  if (what.method == Method::orthogonalize) return {.has_kernel = false};
  // A composition would take years over such a matrix, so it is refused before anything is copied.
  check_size(what, *inputs[0]);
  const Array& a = *inputs[0];
  return {.has_kernel = true,
          .writes_whole_factor = what.method == Method::cholesky && a.dtype.is_floating() &&
                                 a.shape.back() > largest_interleaved &&
                                 a.shape.back() <= largest_blocked_cholesky};
}

void CpuBackend::factor(const Factorization& what, Arrays inputs, Arrays outputs) {
  constexpr int64_t least_threaded_elements = 128 * 128;
  constexpr int64_t elements_in_task = 4096;
  const FactorizationOperands operands(inputs, outputs);
  const int64_t elements = operands.columns * std::max(operands.rows, operands.columns);
  const int64_t grain = ceil_div(elements_in_task, elements);
  if (what.method == Method::permutation) {
    return parallel_ranges(operands.count, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        apply_pivots(inputs[0]->data<int>() + i * operands.rows, operands.rows,
                     outputs[0]->data<int64_t>() + i * what.size, what.size);
      }
    });
  }
  if (what.method <= Method::solve_triangular && operands.dtype.is_floating() &&
      std::max(operands.rows, operands.columns) <= largest_interleaved) {
    return parallel_ranges(operands.count, round_up(grain, 16), [&](int64_t begin, int64_t end) {
      factor_interleaved(what, operands, begin, end);
    });
  }
  const bool is_few_and_large =
      operands.count < thread_count() && elements >= least_threaded_elements;
  const int64_t share = is_few_and_large ? operands.count : grain;
  if (what.writes_whole_factor) {
    const bool is_copied = !inputs[0]->is_contiguous();
    if (is_copied) copy(*inputs[0], *outputs[0], what.function());
    return parallel_ranges(operands.count, share, [&](int64_t begin, int64_t end) {
      blocked_cholesky(what, operands, is_copied ? *outputs[0] : *inputs[0], begin, end);
    });
  }
  if (suits_blocked_lu(what, operands)) return blocked_lu(what, operands);
  const auto blocked = suits_blocked_qr(what, operands)         ? blocked_qr
                       : suits_blocked_spectral(what, operands) ? blocked_spectral
                                                                : nullptr;
  const bool uses_pool = !is_few_and_large || blocked != nullptr;
  const BlasThreads threads(uses_pool ? 1 : thread_count(), what.function());
  parallel_ranges(operands.count, share, [&](int64_t begin, int64_t end) {
    if (blocked != nullptr) {
      for (int64_t entry = begin; entry < end; ++entry) blocked(what, operands, entry);
      return;
    }
    visit_lapack_type(operands.dtype, [&]<class T>(std::type_identity<T>) {
      LapackBatch<T>(what, operands, begin, end).run();
    });
  });
}

}  // namespace plait::detail::cpu
