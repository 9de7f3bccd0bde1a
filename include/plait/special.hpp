#pragma once

#include "plait/tensor.hpp"

// Special functions of real arguments, as in SciPy. They broadcast, give `float32` for integers and
// NaN outside their domains, and throw `TypeError` for complex arguments or if none is a tensor.
// Differentiating in an argument that a comment calls fixed throws `ValueError`.
#pragma GCC visibility push(default)
namespace plait {
namespace special {

/// The error function.
Tensor erf(const Tensor& x);
/// 1 - erf(x), which keeps its digits for a large x.
Tensor erfc(const Tensor& x);
/// The inverse of `erf`.
Tensor erfinv(const Tensor& y);
/// The standard normal distribution function, which keeps its digits far to the left.
Tensor ndtr(const Tensor& x);
/// The inverse of `ndtr`.
Tensor ndtri(const Tensor& p);

/// 1 / (1 + exp(-x)).
Tensor expit(const Tensor& x);
/// log(p / (1 - p)), the inverse of `expit`.
Tensor logit(const Tensor& p);
/// x log(y), which is 0 where x is, unless y is NaN.
Tensor xlogy(const Operand& x, const Operand& y);

/// The gamma function. It is infinite at 0, with the zero's sign, and NaN at negative integers.
Tensor gamma(const Tensor& x);
/// log|gamma(x)|.
Tensor gammaln(const Tensor& x);
/// The derivative of `gammaln`.
Tensor digamma(const Tensor& x);
/// gamma(a) gamma(b) / gamma(a + b).
Tensor beta(const Operand& a, const Operand& b);

/// The Bessel function of the first kind and order 0.
Tensor j0(const Tensor& x);
/// The Bessel function of the first kind and order 1.
Tensor j1(const Tensor& x);
/// The Bessel function of the second kind and order 0.
Tensor y0(const Tensor& x);
/// The Bessel function of the second kind and order 1.
Tensor y1(const Tensor& x);
/// The modified Bessel function of the first kind and order 0.
Tensor i0(const Tensor& x);
/// The modified Bessel function of the first kind and order 1.
Tensor i1(const Tensor& x);
/// The modified Bessel function of the second kind and order 0.
Tensor k0(const Tensor& x);
/// The modified Bessel function of the second kind and order 1.
Tensor k1(const Tensor& x);

/// The complete elliptic integral of the first kind, of the parameter m = k².
Tensor ellipk(const Tensor& m);
/// The complete elliptic integral of the second kind, of the parameter m = k².
Tensor ellipe(const Tensor& m);

/// The result of `airy`.
struct Airy {
  Tensor ai, aip, bi, bip;
};

/// The Airy functions and their derivatives: Ai, Ai', Bi and Bi'.
Airy airy(const Tensor& x);

/// The result of `fresnel`.
struct Fresnel {
  Tensor s, c;
};

/// The integrals S and C of sin(πt² / 2) and cos(πt² / 2), from 0 to x.
Fresnel fresnel(const Tensor& x);

// The rest loop until they converge, so `fuse` does not take them.

/// The regularized lower incomplete gamma function, for a fixed a.
Tensor gammainc(const Operand& a, const Operand& x);
/// 1 - gammainc(a, x), which keeps its digits, for a fixed a.
Tensor gammaincc(const Operand& a, const Operand& x);
/// The x at which `gammainc` is y, for a fixed a.
Tensor gammaincinv(const Operand& a, const Operand& y);
/// The regularized incomplete beta function, for fixed a and b.
Tensor betainc(const Operand& a, const Operand& b, const Operand& x);
/// The x at which `betainc` is y, for fixed a and b.
Tensor betaincinv(const Operand& a, const Operand& b, const Operand& y);

/// Kummer's confluent hypergeometric function, for fixed a and b.
Tensor hyp1f1(const Operand& a, const Operand& b, const Operand& x);
/// Gauss's hypergeometric function, for fixed a, b and c. It is infinite on its cut, beyond 1.
Tensor hyp2f1(const Operand& a, const Operand& b, const Operand& c, const Operand& x);

/// The Legendre polynomial of a fixed degree n, or the Legendre function if n is not whole.
Tensor eval_legendre(const Operand& n, const Operand& x);
/// The associated Legendre function of a fixed whole order m and a fixed real degree v, with the
/// Condon-Shortley phase.
Tensor lpmv(const Operand& m, const Operand& v, const Operand& x);
/// The complex spherical harmonic of a fixed degree n and order m, at the polar angle theta and the
/// azimuth phi.
Tensor sph_harm_y(const Operand& n, const Operand& m, const Operand& theta, const Operand& phi);

}  // namespace special
}  // namespace plait
#pragma GCC visibility pop
