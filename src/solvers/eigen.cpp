#include "plait/sorting.hpp"
#include "solvers/basis.hpp"
#include "solvers/implicit.hpp"
#include "solvers/iteration.hpp"
#include "solvers/krylov_schur.hpp"

namespace plait {
namespace detail::solvers {
namespace {

std::function<double(Complex)> score_for(std::string_view which, bool is_hermitian, bool is_real,
                                         const char* function) {
  const std::string_view measures = is_hermitian ? "MA" : "MRI";
  if (which.size() != 2 || (which[0] != 'L' && which[0] != 'S') ||
      measures.find(which[1]) == std::string_view::npos) {
    fail<ValueError>(function, "which must be LM, SM, ",
                     is_hermitian ? "LA or SA" : "LR, SR, LI or SI", ", but is \"", which, '"');
  }
  return [sign = which[0] == 'L' ? 1 : -1, measure = which[1], is_real](Complex value) {
    if (measure == 'M') return sign * std::abs(value);
    if (measure != 'I') return sign * value.real();
    return sign * (is_real ? std::abs(value.imag()) : value.imag());
  };
}

/// `v0` or an arbitrary vector, in the dtype of the operator's products.
Tensor start_for(const Operator& a, const std::optional<Tensor>& v0, const char* function) {
  if (!v0 && !a.shape()) {
    fail<ValueError>(function, "A is a function of unknown size; pass v0, or make it a ",
                     "LinearOperator with a shape");
  }
  if (a.shape()) check_square(*a.shape(), function);
  const auto scope = no_grad();
  const Tensor start = working(v0 ? v0->detach() : arbitrary_vector((*a.shape())[0], a.options()));
  a.check_square_for(start, "v0");
  return as_type(start, a(start).dtype());
}

/// Compares ⟨u, A @ v⟩ with ⟨A @ u, v⟩, loosely, since a function may be an inexact solve.
void check_hermitian(const Operator& a, const Tensor& start, const char* function) {
  const auto scope = no_grad();
  const Tensor u = arbitrary_vector(start.size(), {start.dtype(), start.device()}, 1);
  const Tensor v = arbitrary_vector(start.size(), {start.dtype(), start.device()}, 2);
  const Tensor au = a(u);
  const Tensor av = a(v);
  if (abs(vecdot(u, av) - vecdot(au, v)).item<double>() > 1e-2 * (length_of(au) + length_of(av)))
    fail<ValueError>(function, "A must be Hermitian; eigs takes any square matrix");
}

/// The M of A @ v = value · M @ v. M⁻¹ @ A is Hermitian in the inner product that M defines.
struct Mass {
  /// Throws unless M is a Hermitian positive definite matrix with n rows.
  Mass(const LinearOperator& given, int64_t n, const char* function)
      : times(Operator::of(given).named("M", function)),
        matrix(detached(times.matrix("M must be a matrix"))) {
    if (matrix.shape() != Shape{n, n})
      fail<ValueError>(function, "M is ", matrix.shape(), " but must be ", Shape{n, n});
    if (!is_hermitian(matrix)) fail<ValueError>(function, "M must be Hermitian");
    // It is positive definite if elimination along the diagonal meets only positive pivots.
    if ((real(matrix.diagonal()) > 0).all().item<bool>())
      factors = splu(matrix, {.diag_pivot_thresh = 0});
    if (!factors ||
        !((factors->perm_r() == factors->perm_c()) & (real(factors->U().diagonal()) > 0))
             .all()
             .item<bool>())
      fail<LinAlgError>(function, "M is not positive definite");
  }

  Operator times;
  SparseMatrix matrix;
  std::optional<SparseLU> factors;
};

/// second(first(x)).
Operator chained(const Operator& first, const Operator& second) {
  return Operator(
      [first = first.for_iterating(), second](const Tensor& x) { return second(first(x)); });
}

/// The pairs that are best by 1 / (value - sigma). A sigma on an eigenvalue, as a Laplacian's 0 is,
/// would drown the others in that one's rounding errors, so it then moves aside.
Eigenpairs search_near(const SparseMatrix& a, const std::optional<Mass>& mass, double sigma,
                       const Tensor& start, const EigenSearch& search) {
  constexpr int most_moves = 3;
  if (!std::isfinite(sigma)) fail<ValueError>(search.function, "sigma is ", sigma);
  const double eps = epsilon(start.dtype());
  const SparseMatrix m =
      mass ? mass->matrix.astype(start.dtype()) : sparse::from_diagonal(ones_like(start));
  const double size = std::max(largest_magnitude(a) / largest_magnitude(m), std::abs(sigma));
  const double least_move = 8 * eps * (size > 0 ? size : 1);
  const double most_range = 1 / std::cbrt(eps);
  for (int moves = 0;; ++moves) {
    std::optional<SparseLU> inverse;
    try {
      inverse = splu(a - m * sigma);
    } catch (const LinAlgError&) {
      if (moves == most_moves || !std::isfinite(size)) throw;
      sigma -= least_move;
      continue;
    }
    const Operator solve = Operator::of(*inverse);
    Eigenpairs found = search_eigenpairs(mass ? chained(mass->times, solve) : solve, start, search);
    const auto least = abs(found.values).min().item<double>();
    if (found.radius <= most_range * least || moves == most_moves) {
      found.values = sigma + 1 / found.values;
      return found;
    }
    sigma -= std::max(4 / most_range / std::max(least, eps * found.radius), least_move);
  }
}

/// An eigenpair is a root: with z = [v, value / unit], A @ v - value · M @ v = 0, and v keeps its
/// component along what it was found to be. `unit` is of A's size over M's, which keeps the
/// Jacobian's border in scale. At a repeated eigenvalue that is singular, but the value's gradient
/// is found.
Equation eigenpair_equation(const Operator& a, const Operator& m, const Tensor& found, double unit,
                            bool is_hermitian, const char* function) {
  const int64_t n = found.size();
  const Tensor along = m(found).detach();
  const auto head = [n](const Tensor& z) { return dense::first(z, 0, n); };
  const auto joined = [](const Tensor& v, const Tensor& last) {
    return concat({v, expand_dims(last, 0)});
  };
  const auto left = [=](const Tensor& z) {
    return joined(a(head(z)) - unit * z[n] * m(head(z)), unit * vecdot(along, found - head(z)));
  };
  const auto divide = [=](const Tensor& z, const Tensor& r, bool is_adjoint) {
    const auto forward = [=](const Tensor& d) {
      return joined(a(head(d)) - unit * m(z[n] * head(d) + d[n] * head(z)),
                    -unit * vecdot(along, head(d)));
    };
    const auto backward = [=, a_adjoint = a.adjoint(), m_adjoint = m.adjoint()](const Tensor& d) {
      return joined(
          a_adjoint(head(d)) - unit * (conjugate(z[n]) * m_adjoint(head(d)) + d[n] * along),
          -unit * vecdot(m(head(z)), head(d)));
    };
    const Method method =
        is_hermitian ? minres_method(function) : gmres_method(function, 50, 400, 0);
    return solve_for_derivative(method, Operator(forward, backward).named("A", function), r,
                                std::pow(epsilon(r.dtype()), 0.75), is_adjoint);
  };
  return {function, left, divide};
}

/// The eigenvalues and the rows of eigenvectors, with derivatives by what the operator captures.
EigResult with_eigen_derivatives(const Operator& given, const std::optional<Mass>& mass,
                                 const Tensor& start, const EigResult& found, bool is_hermitian,
                                 const char* function) {
  if (!is_grad_enabled()) return found;
  const Tensor probe = arbitrary_vector(start.size(), {start.dtype(), start.device()});
  const Tensor product = given(probe);
  const auto same = [](const Tensor& x) { return x; };
  const Operator m = mass ? mass->times : Operator(same, same);
  const Tensor weighted = m(probe);
  if (!product.requires_grad() && !weighted.requires_grad()) return found;
  const double size = length_of(product.detach()) / length_of(weighted.detach());
  const double unit = size > 0 ? size : 1;
  const DType dtype = found.eigenvectors.dtype();
  const Operator a = dtype == start.dtype() ? given : given.complexified();
  Tensors values;
  Tensors vectors;
  for (int64_t i = 0; i < found.eigenvalues.size(); ++i) {
    const Tensor v = found.eigenvectors[i] / dense::vector_norm(found.eigenvectors[i]);
    const Tensor root = concat({v, as_type(narrow(found.eigenvalues, 0, i, 1), dtype) / unit});
    const Tensor z =
        eigenpair_equation(a, m, v, unit, is_hermitian, function).solved_by(root, zeros_like(root));
    const Tensor head = dense::first(z, 0, v.size());
    values.push_back(z[-1] * unit);
    vectors.push_back(head / length_in(mass ? UnaryFunction(m) : UnaryFunction(), head));
  }
  return {is_hermitian ? dense::real_part(stack(values)) : stack(values), stack(vectors)};
}

EigResult eigenpairs(const Operator& a, const EigsOptions& options, bool is_hermitian,
                     const char* function) {
  Tensor start = start_for(a, options.v0, function);
  const int64_t n = start.size();
  std::optional<Mass> mass;
  if (options.M) {
    mass.emplace(*options.M, n, function);
    start = as_type(start, promote(start.dtype(), mass->matrix.dtype(), function));
  }
  const int64_t k = options.k;
  if (k < 1 || k > n) fail<ValueError>(function, "k must be from 1 to ", n, ", but is ", k);
  const int64_t ncv = options.ncv.value_or(std::max<int64_t>(2 * k + 1, 20));
  // Beside the k, a restart needs room for a conjugate, the next best pair and new vectors.
  const EigenSearch search{
      function,
      is_hermitian,
      score_for(options.which, is_hermitian, !start.dtype().is_complex(), function),
      k,
      std::min(n, std::max(ncv, k + 5)),
      options.maxiter.value_or(ample_iterations(n)),
      options.tol,
      mass ? UnaryFunction(mass->times.for_iterating()) : UnaryFunction()};
  check_at_least(ncv, k, "ncv", function);
  check_at_least(search.maxiter, 1, "maxiter", function);
  check_at_least(search.tol, 0, "tol", function);
  if (is_hermitian) check_hermitian(a, start, function);

  const Eigenpairs pairs =
      options.sigma
          ? search_near(detached(a.matrix("sigma is only for matrices")), mass, *options.sigma,
                        start, search)
          : search_eigenpairs(mass ? chained(a, Operator::of(*mass->factors)) : a, start, search);
  const DType dtype = is_hermitian ? real_type(start.dtype()) : complex_type(start.dtype());
  const EigResult found{pairs.values.astype(dtype).to_device(start.device()), pairs.vectors};
  const Tensor order =
      is_hermitian ? argsort(found.eigenvalues) : arange(k, {int64, start.device()});
  const auto [values, vectors] =
      with_eigen_derivatives(a, mass, start, found, is_hermitian, function);
  return {take(values, order), take(vectors.T(), order, {1})};
}

/// Aᴴ @ A, for A in this unit.
Operator gram_of(const Operator& tall, double unit, const char* function) {
  std::optional<Shape> shape;
  if (tall.shape()) shape = Shape{(*tall.shape())[1], (*tall.shape())[1]};
  const auto square = [tall, unit, back = tall.adjoint()](const Tensor& x) {
    return unit == 1 ? back(tall(x)) : back(tall(x / unit) / unit);
  };
  return Operator(square, square, shape, tall.options()).named("A", function);
}

/// A power of two to divide a tall operator by, so that its square is of its own size, which keeps
/// the derivatives in range too. It is 1 for an ordinary operator.
double unit_of(const Operator& tall, const std::optional<Tensor>& v0, const char* function) {
  const auto scope = no_grad();
  const Tensor start = start_for(gram_of(tall, 1, function), v0, function);
  const double size =
      length_of(tall(arbitrary_vector(start.size(), {start.dtype(), start.device()})));
  const bool is_extreme = std::isnormal(size) && std::abs(std::ilogb(size)) > 20;
  return is_extreme ? std::ldexp(1.0, std::ilogb(size) / 2) : 1;
}

}  // namespace
}  // namespace detail::solvers

namespace sparse::linalg {

using namespace detail::solvers;

EigResult eigsh(const LinearOperator& a, const EigsOptions& options) {
  return eigenpairs(Operator::of(a).named("A", "eigsh"), options, true, "eigsh");
}

EigResult eigs(const LinearOperator& a, const EigsOptions& options) {
  return eigenpairs(Operator::of(a).named("A", "eigs"), options, false, "eigs");
}

SvdResult svds(const LinearOperator& a, const SvdsOptions& options) {
  constexpr const char* function = "svds";
  const Operator given = Operator::of(a).named("A", function);
  const bool is_wide = given.shape() && (*given.shape())[0] < (*given.shape())[1];
  const Operator tall = is_wide ? given.adjoint() : given;
  const double unit = unit_of(tall, options.v0, function);
  const bool is_largest = dense::is_second(options.which, {"SM", "LM"}, function);
  const auto [squares, ascending] = eigenpairs(gram_of(tall, unit, function),
                                               {options.k,
                                                {},
                                                is_largest ? "LA" : "SA",
                                                options.v0,
                                                options.ncv,
                                                options.maxiter,
                                                options.tol},
                                               true, function);

  // Largest first, so that QR finds directions for the products of no length.
  const Tensor v = flip(ascending, {1});
  Tensors products;
  for (const Tensor& column : unstack(v, {1})) products.push_back(tall(column));
  const auto [q, r] = dense::qr(stack(products, {1}));
  const Tensor lengths = dense::real_part(dense::diagonal(r)).detach();
  // The lengths are more accurate, and the eigenvalues have a gradient even where they repeat.
  const Tensor roots = sqrt(maximum(flip(squares), finfo(squares.dtype()).smallest_normal));
  const Tensor s = abs(lengths) + (roots - roots.detach()) * unit;
  const Tensor order = argsort(s);
  const Tensor left = take(where(lengths < 0, -q, q), order, {1});
  const Tensor right = take(v, order, {1});
  return {is_wide ? right : left, take(s, order),
          dense::adjoint(is_wide ? left : right).contiguous()};
}

}  // namespace sparse::linalg
}  // namespace plait
