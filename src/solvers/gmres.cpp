// GMRES in its flexible form, which keeps the directions that it searched. They may then come from
// a preconditioner that changes, or be earlier corrections, as in LGMRES.

#include <deque>

#include "solvers/basis.hpp"
#include "solvers/iteration.hpp"

namespace plait {
namespace detail::solvers {
namespace {

/// The y that brings H @ y nearest to the first unit vector, for a Hessenberg H that grows.
class HessenbergQr {
 public:
  /// Rotates a column into R. If it depends on the others to within `eps`, it is left out.
  bool add(std::vector<Complex> column, double eps) {
    double size = 0;
    for (const Complex element : column) size = std::hypot(size, std::abs(element));
    for (std::size_t i = 0; i < rotations_.size(); ++i) rotations_[i].apply(&column[i]);
    Complex* last = &column[rotations_.size()];
    const double pivot = std::hypot(std::abs(last[0]), std::abs(last[1]));
    if (!(pivot > eps * size)) return false;
    const Rotation rotation{last[0] / pivot, last[1] / pivot};
    rotation.apply(last);
    right_.emplace_back(0);
    rotation.apply(&right_[rotations_.size()]);
    rotations_.push_back(rotation);
    columns_.push_back(std::move(column));
    return true;
  }

  int64_t size() const { return std::ssize(columns_); }
  double residual() const { return std::abs(right_.back()); }

  Tensor solution() const {
    std::vector<Complex> y(right_.begin(), right_.end() - 1);
    for (int64_t j = size() - 1; j >= 0; --j) {
      y[j] /= columns_[j][j];
      for (int64_t i = 0; i < j; ++i) y[i] -= columns_[j][i] * y[j];
    }
    return asarray(y);
  }

 private:
  struct Rotation {
    void apply(Complex* pair) const {
      const Complex first = std::conj(c) * pair[0] + std::conj(s) * pair[1];
      pair[1] = c * pair[1] - s * pair[0];
      pair[0] = first;
    }

    Complex c;
    Complex s;
  };

  std::vector<Rotation> rotations_;
  std::vector<std::vector<Complex>> columns_;
  std::vector<Complex> right_{1};
};

/// Each pass is a cycle.
struct Gmres {
  Tensor operator()(Pass& pass, const Tensor& r) {
    const int64_t fresh = std::min(restart, r.size());
    const int64_t steps = std::min(fresh + std::ssize(corrections), r.size());
    Basis basis(steps + 1, r);
    basis.assign(expand_dims(r, 0));
    // Without M, the first directions are the basis itself.
    const int64_t in_basis = pass.m ? 0 : fresh;
    const Tensor others = empty({steps - in_basis, r.size()}, {r.dtype(), r.device()});
    HessenbergQr fit;
    const auto correction = [&] {
      const Tensor y = fit.solution();
      const int64_t split = std::min(in_basis, fit.size());
      return basis.combined(dense::first(y, 0, split)) +
             matmul(numbers_like(dense::from(y, 0, split), r),
                    dense::first(others, 0, fit.size() - split));
    };
    for (int64_t j = 0; j < steps && j < basis.size(); ++j) {
      const Tensor direction = j < fresh ? pass.precondition(basis[j]) : corrections[j - fresh];
      if (j >= in_basis) others[j - in_basis].assign(direction);
      const std::vector<Complex> column = basis.extend(pass.multiply(direction));
      if (!pass.accepts(std::abs(column.back())) || !fit.add(column, epsilon(r.dtype()))) break;
      if (!pass.accepts(fit.residual()) || pass.is_over(correction)) break;
    }
    const Tensor x = correction();
    prepare_next(pass, x, fit.residual());
    return x;
  }

  void prepare_next(Pass& pass, const Tensor& correction, double residual) {
    if (pass.end == Pass::End::restart && residual > 0.5) {
      pass.has_more_to_try = restart < std::min(max_restart, correction.size());
      if (pass.has_more_to_try) restart = std::min(2 * restart, max_restart);
    }
    if (kept == 0 || residual == 1) return;
    corrections.push_front(correction / dense::vector_norm(correction));
    if (std::ssize(corrections) > kept) corrections.pop_back();
  }

  int64_t restart;
  int64_t max_restart;
  int64_t kept;
  std::deque<Tensor> corrections{};
};

}  // namespace

Method gmres_method(const char* function, int64_t restart, int64_t max_restart, int64_t kept) {
  check_at_least(restart, 1, "restart", function);
  check_at_least(max_restart, 1, "max_restart", function);
  check_at_least(kept, 0, "outer_k", function);
  return {function, Gmres{std::min(restart, max_restart), max_restart, kept}};
}

}  // namespace detail::solvers

namespace sparse::linalg {

using namespace detail::solvers;

SolveResult gmres(const LinearOperator& a, const Tensor& b, const GmresOptions& options) {
  return iterate(gmres_method("gmres", options.restart, options.restart, 0), Operator::of(a), b,
                 common(options));
}

SolveResult lgmres(const LinearOperator& a, const Tensor& b, const LgmresOptions& options) {
  return iterate(gmres_method("lgmres", options.restart, options.restart, options.outer_k),
                 Operator::of(a), b, common(options));
}

SolveResult adaptive_gmres(const LinearOperator& a, const Tensor& b,
                           const AdaptiveGmresOptions& options) {
  return iterate(gmres_method("adaptive_gmres", options.restart, options.max_restart, 0),
                 Operator::of(a), b, common(options));
}

}  // namespace sparse::linalg
}  // namespace plait
