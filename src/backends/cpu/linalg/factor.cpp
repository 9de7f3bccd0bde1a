// Factorizations on LAPACK. A stack is spread over the pool, and a few large matrices over LAPACK's
// own threads, so only one of the two is busy at a time.

#include <limits>
#include <numeric>

#include "backends/cpu/linalg/blocked_lu.hpp"
#include "backends/cpu/linalg/blocked_qr.hpp"
#include "backends/cpu/linalg/lapack.hpp"
#include "backends/cpu/linalg/simd_cholesky.hpp"
#include "backends/cpu/linalg/simd_factor.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "plait/scalar.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/factorization.hpp"

namespace plait::detail::cpu {
namespace {

using Method = Factorization::Method;
using std::int64_t;

/// Some of a stack's matrices, which one thread works through.
class Share : FactorizationOperands {
 public:
  Share(const Factorization& what, const FactorizationOperands& operands, int64_t begin,
        int64_t end)
      : FactorizationOperands(operands), what_(what), begin_(begin), end_(end) {}

  void run() {
    const int64_t m = rows;
    const int64_t n = columns;
    switch (what_.method) {
      case Method::lu:
        return for_each("getrf",
                        [&](const LapackRoutine& call) { call({m, n, a(), m, out(1), info()}); });
      case Method::cholesky:
        return for_each("potrf",
                        [&](const LapackRoutine& call) { call({triangle(), n, a(), n, info()}); });
      case Method::reflect:
        return for_each_with_work("geqrf", [&](const LapackRoutine& call) {
          call({m, n, a(), m, out(1), work_, work_size_, info()});
        });
      case Method::expand_reflections:
        return for_each_with_work(is_complex_ ? "ungqr" : "orgqr", [&](const LapackRoutine& call) {
          call({m, n, inputs[1]->shape.back(), a(), m, in(1), work_, work_size_, info()});
        });
      case Method::solve_banded:
        return for_each("gbsv", [&](const LapackRoutine& call) {
          call({n, what_.size, m - 2 * what_.size - 1, outputs[1]->count() / count / n, a(), m,
                out(2), out(1), n, info()});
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
  std::byte* a() const { return out(0); }
  std::byte* in(std::size_t which) const { return input(which, entry_); }
  std::byte* out(std::size_t which) const { return output(which, entry_); }
  int* info() const { return status(entry_); }
  char triangle() const { return what_.is_lower ? 'L' : 'U'; }
  char job() const { return what_.has_vectors ? 'V' : 'N'; }
  FortranArgument if_complex(FortranArgument x) const { return x.only_if(is_complex_, x); }
  FortranArgument if_real(FortranArgument x) const { return x.only_if(!is_complex_, x); }

  std::byte* scratch(int64_t elements, DType type) {
    if (elements > std::numeric_limits<int>::max())
      fail<ValueError>(what_.function(), "the matrix is too large for LAPACK's 32-bit integers");
    scratch_.push_back(Array::allocate(outputs[0]->runtime(), {elements}, type, what_.function()));
    return scratch_.back().data();
  }
  /// Room for real numbers that only a routine's complex version needs.
  FortranArgument real_scratch(int64_t elements) {
    return if_complex(is_complex_ ? scratch(elements, real_type(dtype)) : nullptr);
  }

  template <class Call>
  void for_each(const char* name, const Call& call) {
    const LapackRoutine routine(dtype, name, what_.function());
    for (entry_ = begin_; entry_ < end_; ++entry_) call(routine);
  }

  /// First asks the routine how large `work_` should be.
  template <class Call>
  void for_each_with_work(const char* name, const Call& call) {
    std::complex<double> answer;
    work_ = &answer;
    call(LapackRoutine(dtype, name, what_.function()));
    // A float may have been rounded down.
    work_size_ =
        static_cast<int64_t>(Scalar::load(real_type(dtype), work_).to<double>() * 1.000001);
    work_ = scratch(work_size_, dtype);
    for_each(name, call);
  }

  void solve_triangular() {
    const int64_t n = columns;
    const char diagonal = what_.has_unit_diagonal ? 'U' : 'N';
    if (rows == 1) {
      return for_each("trsv", [&](const LapackRoutine& call) {
        call({triangle(), what_.is_transposed ? 'T' : 'N', diagonal, n, in(1), n, a(), 1});
      });
    }
    // A row-major B is Bᵀ, and Xᵀ Aᵀ = Bᵀ.
    const FortranNumber one(1, dtype);
    for_each("trsm", [&](const LapackRoutine& call) {
      call({'R', triangle(), what_.is_transposed ? 'N' : 'T', diagonal, rows, n, &one, in(1), n,
            a(), rows});
    });
  }

  void eigh() {
    const int64_t n = columns;
    const int64_t reals = what_.has_vectors ? 1 + 5 * n + 2 * n * n : n;
    const int64_t integers = 3 + 5 * n;
    const FortranArgument real_work = real_scratch(reals);
    const void* integer_work = scratch(integers, int32);
    for_each_with_work(is_complex_ ? "heevd" : "syevd", [&](const LapackRoutine& call) {
      call({job(), 'L', n, a(), n, out(1), work_, work_size_, real_work, if_complex(reals),
            integer_work, integers, info()});
    });
  }

  void svd() {
    const int64_t m = rows;
    const int64_t n = columns;
    const char vectors = !what_.has_vectors ? 'N' : what_.size == m ? 'A' : 'S';
    const FortranArgument real_work =
        real_scratch(what_.has_vectors ? n * std::max(5 * n + 7, 2 * m + 2 * n + 1) : 7 * n);
    const void* integer_work = scratch(8 * n, int32);
    for_each_with_work("gesdd", [&](const LapackRoutine& call) {
      call({vectors, m, n, a(), m, out(1), out(2), m, out(3), n, work_, work_size_, real_work,
            integer_work, info()});
    });
  }

  void eig() {
    const int64_t n = columns;
    const FortranArgument real_work = real_scratch(2 * n);
    for_each_with_work("geev", [&](const LapackRoutine& call) {
      call({'N', job(), n, a(), n, out(1), if_real(out(1) + n * dtype.itemsize()), unused, 1,
            out(2), n, work_, work_size_, real_work, info()});
    });
  }

  void schur() {
    const int64_t n = columns;
    const FortranArgument real_work = real_scratch(n);
    const std::array values{scratch(n, dtype), scratch(n, dtype)};
    int sorted = 0;
    for_each_with_work("gees", [&](const LapackRoutine& call) {
      call({'V', 'N', unused, n, a(), n, &sorted, values[0], if_real(values[1]), out(1), n, work_,
            work_size_, real_work, unused, info()});
    });
  }

  void qz() {
    const int64_t n = columns;
    const FortranArgument real_work = real_scratch(8 * n);
    const std::array values{scratch(n, dtype), scratch(n, dtype), scratch(n, dtype)};
    int sorted = 0;
    for_each_with_work("gges", [&](const LapackRoutine& call) {
      call({'V',        'V',       'N',    unused,  n,         a(),
            n,          out(1),    n,      &sorted, values[0], if_real(values[1]),
            values[2],  out(2),    n,      out(3),  n,         work_,
            work_size_, real_work, unused, info()});
    });
  }

  static constexpr const void* unused = nullptr;

  const Factorization& what_;
  bool is_complex_ = dtype.is_complex();
  int64_t begin_;
  int64_t end_;
  int64_t entry_ = begin_;
  void* work_ = nullptr;
  int64_t work_size_ = -1;
  std::vector<Array> scratch_;
};

void apply_pivots(const int* pivots, int64_t steps, int64_t* rows, int64_t count) {
  std::iota(rows, rows + count, 0);
  for (int64_t i = 0; i < steps; ++i)
    std::swap(rows[i], rows[std::clamp<int64_t>(pivots[i] - 1, 0, count - 1)]);
}

}  // namespace

KernelSupport CpuBackend::supports(const Factorization& what, Arrays /*inputs*/) {
  return {.has_kernel = what.method != Method::orthogonalize};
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
  if (what.method == Method::cholesky && operands.dtype.is_floating() &&
      operands.rows <= largest_blocked_cholesky) {
    return parallel_ranges(operands.count, share, [&](int64_t begin, int64_t end) {
      blocked_cholesky(what, operands, begin, end);
    });
  }
  if (BlockedLu::suits(what, operands)) {
    const BlasThreads threads(1, what.function());
    const BlockedLu lu(what, operands);
    for (int64_t entry = 0; entry < operands.count; ++entry) lu.run(entry);
    return;
  }
  const bool has_panels = BlockedQr::suits(what, operands);
  const bool uses_pool = !is_few_and_large || (has_panels && BlockedQr::fills_pool(operands));
  const BlasThreads threads(uses_pool ? 1 : thread_count(), what.function());
  parallel_ranges(operands.count, share, [&](int64_t begin, int64_t end) {
    if (!has_panels) return Share(what, operands, begin, end).run();
    BlockedQr qr(what, operands);
    for (int64_t entry = begin; entry < end; ++entry) qr.run(entry);
  });
}

}  // namespace plait::detail::cpu
