// Functions of a matrix through its Schur form: f(Z T Zᴴ) = Z f(T) Zᴴ. The triangular part is done
// on the host, in `complex128`.

#include <cmath>
#include <limits>

#include "linalg/derivative.hpp"
#include "platform/interrupt.hpp"

namespace plait::linalg {
namespace {

using Complex = std::complex<double>;
using OfTensor = std::function<Tensor(const Tensor&)>;

constexpr double undefined = std::numeric_limits<double>::quiet_NaN();
constexpr double epsilon = std::numeric_limits<double>::epsilon();
constexpr const char* outside_domain = "is outside the function's domain";

/// An upper triangular matrix with its transpose below it, so that columns too are contiguous.
struct Mirrored {
  Complex& operator()(int64_t i, int64_t j) const { return data[i * n + j]; }

  Complex* data;
  int64_t n;
};

/// Element (i, j) of f(T), of which those nearer to the diagonal are known.
struct Unknown {
  /// Element (i, j) of x @ y, without the two terms that involve a diagonal.
  Complex between(const Mirrored& x, const Mirrored& y) const {
    Complex sum = 0;
    for (int64_t k = i + 1; k < j; ++k) sum += x(i, k) * y(j, k);
    return sum;
  }
  /// From f(T)² = `square`.
  Complex from_square(Complex square) const {
    const Complex rest = square - between(f, f);
    return rest == 0.0 ? rest : rest / (f(i, i) + f(j, j));
  }
  /// Parlett's recurrence, from f(T) T = T f(T), before its division by the gap of the eigenvalues.
  Complex times_gap() const {
    return t(i, j) * (f(j, j) - f(i, i)) + between(t, f) - between(f, t);
  }
  Complex gap() const { return t(j, j) - t(i, i); }

  Mirrored t;
  Mirrored f;
  int64_t i;
  int64_t j;
  /// The largest element of T, and of f(T)'s diagonal.
  double t_size;
  double f_size;
};

/// The triangular matrices with this diagonal, whose other elements follow from `rule`.
Tensor fill_upper(const Tensor& t, const Tensor& values, Complex (*rule)(const Unknown&)) {
  const int64_t n = t.shape(-1);
  const Tensor mirrored = t + triu(t, {1}).mT();
  const Tensor f = zeros_like(t);
  diagonal(f).assign(values);
  const std::vector<double> t_sizes = largest_magnitude(t).to_vector<double>();
  const std::vector<double> f_sizes = largest_magnitude(f).to_vector<double>();
  for (std::size_t entry = 0; entry < t_sizes.size(); ++entry) {
    const auto own = [&](const Tensor& x) {
      return Mirrored{x.data<Complex>() + entry * n * n, n};
    };
    Unknown x{own(mirrored), own(f), 0, 0, t_sizes[entry], f_sizes[entry]};
    for (x.j = 1; x.j < n; ++x.j) {
      detail::check_for_interrupt();
      for (x.i = x.j - 1; x.i >= 0; --x.i) x.f(x.j, x.i) = x.f(x.i, x.j) = rule(x);
    }
  }
  return triu(f);
}

Tensor triangular_root(const Tensor& t) {
  return fill_upper(t, sqrt(diagonal(t)),
                    [](const Unknown& x) { return x.from_square(x.t(x.i, x.j)); });
}

Tensor sign_of_real_part(const Tensor& z) {
  return where(real(z) == 0, undefined, sign(real(z))).astype(complex128);
}

Tensor triangular_sign(const Tensor& t) {
  return fill_upper(t, sign_of_real_part(diagonal(t)), [](const Unknown& x) {
    return x.f(x.i, x.i) == x.f(x.j, x.j) ? x.from_square(0) : x.times_gap() / x.gap();
  });
}

/// Square roots bring T near the identity, where Gauss's rule integrates X (I + s X)⁻¹ exactly.
Tensor triangular_logarithm(const Tensor& t, const char* function) {
  constexpr std::array<std::array<double, 2>, 4> nodes_and_weights{
      {{0.1834346424956498, 0.3626837833783620},
       {0.5255324099163290, 0.3137066458778873},
       {0.7966664774136267, 0.2223810344533745},
       {0.9602898564975363, 0.1012285362903763}}};
  require_regular(diagonal(t), function);
  const Tensor one = identity(t, t.shape(-1));
  Tensor root = t;
  Tensor scale = ones_like(largest_magnitude(t));
  while (true) {
    require_each(are_finite(root), function, outside_domain);
    const Tensor is_far = matrix_norm(root - one, {.keepdims = true, .ord = 1}) > 0.25;
    if (!is_far.any().item<bool>()) break;
    root = where(is_far, triangular_root(root), root);
    scale = where(is_far, scale * 2, scale);
  }
  const Tensor x = root - one;
  Tensor sum = zeros_like(t);
  for (const auto& [node, weight] : nodes_and_weights) {
    for (const double s : {(1 - node) / 2, (1 + node) / 2})
      sum += substitute(one + x * s, x, {.is_lower = false}, function) * (weight / 2);
  }
  sum *= scale;
  diagonal(sum).assign(log(diagonal(t)));
  return sum;
}

Complex parlett(const Unknown& x) {
  // Rounding errors are multiplied by how strongly the two eigenvalues are coupled, over their gap.
  const double coupling = std::abs(x.t(x.i, x.j)) * x.f_size + std::abs(x.between(x.t, x.f)) +
                          std::abs(x.between(x.f, x.t));
  if (coupling < 1e6 * std::abs(x.gap()) * x.f_size) return x.times_gap() / x.gap();
  return coupling <= 16 * x.t.n * epsilon * x.t_size * x.f_size ? 0 : undefined;
}

/// z, on the upper side of a branch cut along the real axis.
Tensor above_the_cut(const Tensor& z) {
  static const Formula formula(
      "linalg", [](Value x) { return make_complex(real(x), where(imag(x) == 0, 0, imag(x))); });
  return formula(z);
}

struct MatrixFunction {
  /// With no derivative.
  Tensor value(const Tensor& a) const {
    if (a.size() == 0) return a.copy();
    const Tensor on_host = a.to_device("cpu");
    const auto [t, z] =
        complex_schur(on_host.astype(a.dtype().is_complex() ? complex128 : float64), name);
    const Tensor f = of_triangle(above_the_cut(t));
    require_each(are_finite(f), name, outside_domain);
    const auto moved = [&](const Tensor& x) {
      return x.astype(detail::complex_type(a.dtype())).to_device(a.device());
    };
    const Tensor basis = moved(z);
    Tensor result = matmul(matmul(basis, moved(f)), adjoint(basis));
    if (a.dtype().is_complex()) return result;
    const Tensor values = conj(diagonal(f));
    const Tensor mismatch = abs(of_numbers(above_the_cut(conj(diagonal(t)))) - values);
    return (mismatch <= abs(values) * 1e-10).all().item<bool>() ? real(result) : result;
  }

  /// The derivative along `change` is the corner of f([[a, change], [0, a]]).
  Tensor derivative(const Tensor& a, const Tensor& change) const {
    static const Formula balance("linalg", [](Value of_a, Value of_change) {
      return where(of_change > 0, power_of_two(of_a) / power_of_two(of_change), 1);
    });
    if (change.dtype() != a.dtype())
      return derivative(a, real(change)) + derivative(a, imag(change)) * Complex(0, 1);
    const int64_t n = a.shape(-1);
    const Tensor scale = balance(largest_magnitude(a), largest_magnitude(change));
    const Tensor doubled =
        concat({concat({a, change * scale}, {-1}), concat({zeros_like(a), a}, {-1})}, {-2});
    return from(first((*this)(doubled), -2, n), -1, n) / scale;
  }

  Tensor operator()(const Tensor& a) const {
    const auto as = [](const Tensor& x, DType dtype) {
      return (dtype.is_complex() ? x : real_part(x)).astype(dtype, {.copy = false});
    };
    const auto forward = [f = *this, as](const Node& node, const Tensors& tangents) {
      return Tensors{as(f.derivative(node.input(0), tangents[0]), node.output_spec(0).dtype)};
    };
    const auto reverse = [f = *this, as](const Node& node, const Tensors& cotangents,
                                         const Flags&) {
      const Tensor at = node.input(0);
      return Tensors{as(adjoint(f.derivative(at, adjoint(cotangents[0]))), at.dtype())};
    };
    return recorded(name, {a}, {value(a.detach())}, {forward, reverse})[0];
  }

  Tensor of_any(const Tensor& a) const {
    return rounded((*this)(square_matrices(a, name)), a.dtype());
  }

  const char* name;
  OfTensor of_numbers;
  OfTensor of_triangle;
};

Tensor root_of(const Tensor& a, const char* function) {
  return MatrixFunction{function, [](const Tensor& z) { return sqrt(z); }, triangular_root}.of_any(
      a);
}

}  // namespace

Tensor sqrtm(const Tensor& a) { return root_of(a, "sqrtm"); }

Tensor logm(const Tensor& a) {
  return MatrixFunction{"logm", [](const Tensor& z) { return log(z); },
                        [](const Tensor& t) { return triangular_logarithm(t, "logm"); }}
      .of_any(a);
}

Tensor signm(const Tensor& a) {
  return MatrixFunction{"signm", sign_of_real_part, triangular_sign}.of_any(a);
}

Tensor fractional_matrix_power(const Tensor& a, double t) {
  static constexpr const char* function = "fractional_matrix_power";
  if (!(std::abs(t) < 0x1p63)) fail<ValueError>(function, "cannot raise a matrix to the power ", t);
  const auto whole = static_cast<int64_t>(t);
  if (whole == t) return rounded(power(square_matrices(a, function), whole, function), a.dtype());
  if (t == 0.5) return root_of(a, function);
  const auto of_triangle = [=](const Tensor& triangle) {
    const Tensor logarithm = triangular_logarithm(triangle, function);
    Tensor result =
        matmul(power(triangle, whole, function), exponential(logarithm * (t - whole), function));
    diagonal(result).assign(pow(diagonal(triangle), t));
    return result;
  };
  return MatrixFunction{function, [t](const Tensor& z) { return pow(z, t); }, of_triangle}.of_any(
      a);
}

Tensor funm(const Tensor& a, const OfTensor& func) {
  const auto of_numbers = [&](const Tensor& z) {
    const Tensor values = func(z.copy());
    if (values.shape() != z.shape())
      fail<ValueError>("funm", "func gave ", values.shape(), " for the eigenvalues ", z.shape());
    return values.detach().to_device("cpu").astype(complex128);
  };
  const auto of_triangle = [&](const Tensor& t) {
    const Tensor values = of_numbers(diagonal(t));
    require_each(are_finite(as_row(values)), "funm", outside_domain);
    Tensor result = fill_upper(t, values, parlett);
    require_each(are_finite(result), "funm", "is defective, or nearly so");
    return result;
  };
  const Tensor x = square_matrices(a, "funm");
  const Tensor value = MatrixFunction{"funm", of_numbers, of_triangle}.value(x.detach());
  return rounded(recorded("funm", {x}, {value}, {})[0], a.dtype());
}

}  // namespace plait::linalg
