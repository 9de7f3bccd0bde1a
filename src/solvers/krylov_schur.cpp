// Stewart's Krylov-Schur method, which for a Hermitian operator is Lanczos's with thick restarts.
// The basis V is on the device, and the small H of A @ V = V @ H is on the host.
//
// One Krylov space holds only one vector of each eigenspace. So once k pairs have converged, they
// are locked and the search starts again from a new vector, until it finds nothing better.

#include "solvers/krylov_schur.hpp"

#include <numbers>

#include "plait/random.hpp"
#include "platform/interrupt.hpp"
#include "solvers/basis.hpp"

namespace plait::detail::solvers {
namespace {

/// A square H = Z @ T @ Zᴴ, with the best eigenvalues first on the diagonal of a triangular T.
class SortedSchur {
 public:
  SortedSchur(const Tensor& h, const EigenSearch& search) : n_(h.shape(0)), is_second_(n_) {
    if (search.is_hermitian) {
      const auto [eigenvalues, eigenvectors] = dense::eigh(h);
      t = diag(eigenvalues).astype(complex128);
      z = eigenvectors.astype(complex128);
    } else {
      dense::SchurResult form = dense::schur(h);
      if (!h.dtype().is_complex()) {
        const std::vector<double> below = dense::diagonal(form.T, {-1}).to_vector<double>();
        for (int64_t i = 1; i < n_; ++i) is_second_[i] = below[i - 1] != 0;
        form = dense::rsf2csf(form.T, form.Z);
      }
      t = triu(form.T).contiguous();
      z = form.Z.copy();
    }
    for (int64_t i = 0; i < n_; ++i) {
      if (is_second_[i]) value(i) = std::conj(value(i - 1));
      scores.push_back(search.score(value(i)));
    }
    for (int64_t i = 1; i < n_; ++i) {
      for (int64_t j = i; j > 0 && scores[j] > scores[j - 1]; --j) exchange(j - 1);
    }
  }

  Complex& value(int64_t i) const { return t.data<Complex>()[i * n_ + i]; }
  /// `count`, or one more if that would part a pair of conjugates.
  int64_t whole_pairs(int64_t count) const { return count + (count < n_ && is_second_[count]); }

  Tensor t;
  Tensor z;
  std::vector<double> scores;

 private:
  /// Exchanges the eigenvalues i and i + 1, by a rotation.
  void exchange(int64_t i) {
    std::swap(scores[i], scores[i + 1]);
    std::swap(is_second_[i], is_second_[i + 1]);
    Complex* triangle = t.data<Complex>();
    const Complex above = triangle[i * n_ + i + 1];
    const std::pair exchanged(value(i + 1), value(i));
    const Complex gap = value(i + 1) - value(i);
    const double length = std::hypot(std::abs(above), std::abs(gap));
    if (length == 0) return;
    const auto rotate = [](Complex& x, Complex& y, Complex c, Complex s) {
      std::tie(x, y) = std::pair(c * x + s * y, std::conj(c) * y - std::conj(s) * x);
    };
    const Complex c = above / length;
    const Complex s = gap / length;
    for (Complex* matrix : {triangle, z.data<Complex>()}) {
      for (int64_t row = 0; row < n_; ++row)
        rotate(matrix[row * n_ + i], matrix[row * n_ + i + 1], c, s);
    }
    for (int64_t j = i; j < n_; ++j)
      rotate(triangle[i * n_ + j], triangle[(i + 1) * n_ + j], std::conj(c), std::conj(s));
    triangle[(i + 1) * n_ + i] = 0;
    std::tie(value(i), value(i + 1)) = exchanged;
  }

  int64_t n_;
  std::vector<char> is_second_;
};

class KrylovSchur {
 public:
  KrylovSchur(const Operator& a, const Tensor& start, const EigenSearch& search)
      : a_(a),
        search_(search),
        like_{start.dtype(), start.device()},
        n_(start.size()),
        m_(search.ncv),
        basis_(m_ + 1, start, search.metric),
        h_(zeros({m_ + 1, m_}, {complex128})) {
    if (basis_.extend(start).back() == 0.0) add_arbitrary_vector();
  }

  Eigenpairs run() {
    for (; restarts_ < search_.maxiter; ++restarts_) {
      expand();
      const Tensor square = dense::first(h_, 0, m_);
      const SortedSchur schur(is_real() ? real(square) : square, search_);
      const int64_t wanted = schur.whole_pairs(search_.k);
      for (int64_t i = 0; i < m_; ++i) radius_ = std::max(radius_, std::abs(schur.value(i)));
      if (m_ == n_) return eigenpairs(schur);
      const int64_t converged = count_converged(schur, wanted);
      if (converged < wanted || (!locked_.empty() && converged == wanted)) {
        restart(schur, schur.whole_pairs(kept_count(wanted)), false);
      } else if (has_improved(schur)) {
        locked_.assign(schur.scores.begin(), schur.scores.begin() + search_.k);
        restart(schur, wanted, true);
      } else {
        return eigenpairs(schur);
      }
    }
    fail<LinAlgError>(
        search_.function, "did not converge in ", search_.maxiter, " restarts; a ",
        "larger ncv, tol or maxiter may help, or sigma for small or inner eigenvalues");
  }

 private:
  bool is_real() const { return !like_.dtype->is_complex(); }

  /// More vectors than are wanted speed those up. With always as many, restarts would discard the
  /// same values over and over, and filter the rest of the spectrum poorly.
  int64_t kept_count(int64_t wanted) const {
    const double share = 0.8 * std::fmod(static_cast<double>(restarts_) * std::numbers::phi, 1);
    return wanted + 1 + static_cast<int64_t>(share * static_cast<double>(m_ - wanted - 3));
  }

  void add_arbitrary_vector() {
    for (const int64_t size = basis_.size(); basis_.size() == size && size < n_;)
      basis_.extend(arbitrary_vector(n_, like_, ++seed_));
  }

  /// Fills the columns of H.
  void expand() {
    for (int64_t j = basis_.size() - 1; j < m_; ++j) {
      check_for_interrupt();
      const std::vector<Complex> column = basis_.extend(a_(basis_[j]));
      for (int64_t i = 0; i <= j + 1; ++i) {
        if (!std::isfinite(std::abs(column[i])))
          fail<LinAlgError>(search_.function, "A or v0 is not finite");
        h_.data<Complex>()[i * m_ + j] = column[i];
      }
      if (column.back() == 0.0) add_arbitrary_vector();
    }
  }

  /// How many leading Schur vectors have converged. The one after those that are wanted only has to
  /// show that it is not among them.
  int64_t count_converged(const SortedSchur& schur, int64_t wanted) const {
    const std::vector<double> residuals = abs(matmul(h_[m_], schur.z)).to_vector<double>();
    for (int64_t i = 0; i <= wanted; ++i) {
      const double gap = i < wanted ? 0 : schur.scores[i - 1] - schur.scores[i];
      if (residuals[i] > std::max(accuracy(schur.value(i)), 1e-3 * gap)) return i;
    }
    return wanted + 1;
  }

  /// Each restart rounds H anew, so that more of them put a higher floor under the residuals.
  double accuracy(Complex value) const {
    const double drift = epsilon(float64) * static_cast<double>(restarts_);
    return std::max(search_.tol * std::abs(value),
                    std::max(epsilon(*like_.dtype), drift) * radius_);
  }

  bool has_improved(const SortedSchur& schur) const {
    for (std::size_t i = 0; i < locked_.size(); ++i) {
      if (schur.scores[i] > locked_[i] + 16 * accuracy(schur.value(i))) return true;
    }
    return locked_.empty();
  }

  /// Keeps the span of the first Schur vectors. If they are locked, it counts as invariant.
  void restart(const SortedSchur& schur, int64_t count, bool locks) {
    Tensor q = dense::first(schur.z, 1, count);
    if (is_real() && !search_.is_hermitian) {
      // The span holds the conjugate of each of its vectors, so it has a real basis.
      const Tensor parts = concat({real(q), imag(q)}, {1});
      q = dense::first(dense::svd(parts, {.full_matrices = false}).U, 1, count);
    }
    const Tensor product = matmul(h_, q);
    const Tensor kept = basis_.combined(q.T());
    h_ = zeros_like(h_);
    h_.set({slice(0, count), slice(0, count)},
           matmul(dense::adjoint(q), dense::first(product, 0, m_)));
    if (locks) {
      basis_.assign(kept);
      add_arbitrary_vector();
    } else {
      h_.set({count, slice(0, count)}, product[m_]);
      basis_.assign(concat({kept, expand_dims(basis_[m_], 0)}));
    }
  }

  Eigenpairs eigenpairs(const SortedSchur& schur) const {
    const Tensor t = schur.t[{slice(0, search_.k), slice(0, search_.k)}];
    const Tensor values = dense::diagonal(t);
    const Tensor z = dense::first(schur.z, 1, search_.k);
    if (search_.is_hermitian) return {real(values), basis_.combined(z.T()), radius_};
    // The eigenvectors of a triangular matrix come in the order of its diagonal.
    const Tensor weights = matmul(z, dense::eig(t).eigenvectors).T();
    if (!is_real()) return {values, basis_.combined(weights), radius_};
    return {values, basis_.combined(real(weights)) + basis_.combined(imag(weights)) * Complex(0, 1),
            radius_};
  }

  const Operator& a_;
  const EigenSearch& search_;
  TensorOptions like_;
  int64_t n_;
  int64_t m_;
  Basis basis_;
  Tensor h_;
  int64_t restarts_ = 0;
  std::uint64_t seed_ = 0;
  /// The largest magnitude of an eigenvalue of H so far.
  double radius_ = 0;
  /// The scores of the pairs that were locked last.
  std::vector<double> locked_;
};

}  // namespace

Eigenpairs search_eigenpairs(const Operator& a, const Tensor& start, const EigenSearch& search) {
  const auto scope = no_grad();
  return KrylovSchur(a.for_iterating(), start, search).run();
}

Tensor arbitrary_vector(int64_t size, const TensorOptions& options, std::uint64_t seed) {
  // Not a seed that a matrix is likely to have been made with.
  const random::Generator generator(seed + 0x9E3779B97F4A7C15);
  return as_type(random::uniform(-1, 1, {Shape{size}, float32, options.device, generator}),
                 *options.dtype);
}

}  // namespace plait::detail::solvers
