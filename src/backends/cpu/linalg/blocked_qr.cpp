// Blocked Householder QR in the compact WY representation, with look-ahead: the next panel is
// factored while the rest of the trailing matrix is updated. The panels of LAPACK's own geqrf are
// too narrow for a fast GEMM, and its threads wait while one of them factors a panel.

#include "backends/cpu/linalg/blocked_qr.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/linalg/lapack.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

using Method = Factorization::Method;
using std::int64_t;

constexpr int64_t least_blocked_qr = 192;

int64_t count_reflections(const Factorization& what, const FactorizationOperands& operands) {
  if (what.method == Method::reflect) return std::min(operands.rows, operands.columns);
  return what.method == Method::expand_reflections ? operands.inputs[1]->shape.back() : 0;
}

template <class T>
class BlockedQr : FactorizationOperands {
 public:
  BlockedQr(const Factorization& what, const FactorizationOperands& operands)
      : FactorizationOperands(operands),
        what_(what),
        lapack_(what.function()),
        reflections_(count_reflections(what, operands)),
        triangles_(allocate({reflections_, panel_})),
        work_(allocate({columns, panel_})) {}

  void run(int64_t entry) const {
    T* a = reinterpret_cast<T*>(output(0, entry));
    if (what_.method == Method::reflect) {
      reflect(a, reinterpret_cast<T*>(output(1, entry)));
    } else {
      expand(a, reinterpret_cast<const T*>(input(1, entry)));
    }
    *status(entry) = 0;
  }

 private:
  Array allocate(const Shape& shape) const {
    return Array::allocate(outputs[0]->runtime(), shape, dtype, what_.function());
  }
  /// The width of the panel that starts at column k.
  int64_t panel_width(int64_t k) const { return std::min(panel_, reflections_ - k); }
  T* at(T* matrix, int64_t row, int64_t column) const { return matrix + column * rows + row; }
  /// The part of a scratch array that belongs to the columns from this one on.
  T* from_column(const Array& scratch, int64_t column) const {
    return scratch.data<T>() + column * panel_;
  }

  void reflect(T* a, T* tau) const {
    const auto geqrt3 = lapack_.geqrt3();
    const auto factor_panel = [&](int64_t k) {
      int info = 0;
      geqrt3(rows - k, panel_width(k), at(a, k, k), rows, from_column(triangles_, k), panel_,
             &info);
      for (int64_t j = 0; j < panel_width(k); ++j) tau[k + j] = from_column(triangles_, k + j)[j];
    };
    factor_panel(0);
    for (int64_t k = 0; k < reflections_; k += panel_) {
      const int64_t next = k + panel_width(k);
      parallel_tasks(ceil_div(columns - next, panel_), [&](int64_t i) {
        const int64_t begin = next + i * panel_;
        apply(Lapack<T>::is_complex ? 'C' : 'T', a, k, a, begin, std::min(columns, begin + panel_));
        if (begin == next && next < reflections_) factor_panel(next);
      });
    }
  }

  void expand(T* a, const T* tau) const {
    const auto larft = lapack_.larft();
    const Array kept = allocate({reflections_, rows});
    T* vectors = kept.data<T>();
    parallel_tasks(ceil_div(reflections_, panel_), [&](int64_t i) {
      const int64_t k = i * panel_;
      std::copy_n(at(a, 0, k), panel_width(k) * rows, at(vectors, 0, k));
      larft('F', 'C', rows - k, panel_width(k), at(vectors, k, k), rows, tau + k,
            from_column(triangles_, k), panel_);
    });
    // The columns of Q are independent. The last ones need the most panels, so they start first.
    const int64_t tasks = ceil_div(columns, panel_);
    parallel_tasks(tasks, [&](int64_t i) {
      const int64_t begin = (tasks - 1 - i) * panel_;
      const int64_t end = std::min(columns, begin + panel_);
      std::memset(static_cast<void*>(at(a, 0, begin)), 0, (end - begin) * rows * sizeof(T));
      for (int64_t j = begin; j < end; ++j) *at(a, j, j) = 1;
      for (int64_t k = (std::min(end, reflections_) - 1) / panel_ * panel_; k >= 0; k -= panel_)
        apply('N', vectors, k, a, std::max(begin, k), end);
    });
  }

  /// Applies the block reflector in the panel of `vectors` at column k to some columns of a.
  void apply(char trans, T* vectors, int64_t k, T* a, int64_t begin, int64_t end) const {
    larfb_('L', trans, 'F', 'C', rows - k, end - begin, panel_width(k), at(vectors, k, k), rows,
           from_column(triangles_, k), panel_, at(a, k, begin), rows, from_column(work_, begin),
           end - begin);
  }

  const Factorization& what_;
  Lapack<T> lapack_;
  decltype(lapack_.larfb()) larfb_ = lapack_.larfb();
  int64_t reflections_;
  int64_t panel_ = panel_width_for(reflections_, 32);
  /// The product of a panel's reflections is I - V T Vᴴ. These are the panels' Ts, side by side.
  Array triangles_;
  Array work_;
};

}  // namespace

bool suits_blocked_qr(const Factorization& what, const FactorizationOperands& operands) {
  return count_reflections(what, operands) >= least_blocked_qr;
}

void blocked_qr(const Factorization& what, const FactorizationOperands& operands, int64_t begin,
                int64_t end) {
  visit_lapack_type(operands.dtype, [&]<class T>(std::type_identity<T>) {
    const BlockedQr<T> qr(what, operands);
    for (int64_t entry = begin; entry < end; ++entry) qr.run(entry);
  });
}

}  // namespace plait::detail::cpu
