#pragma once

#include "plait/tensor.hpp"

// A polynomial is a vector of its coefficients, constant term first, as in
// `numpy.polynomial.polynomial`. Functions throw `ValueError` for one with no coefficients.
#pragma GCC visibility push(default)
namespace plait {
namespace polynomial {

/// Options of `polyval`.
struct PolyvalOptions {
  /// Whether every polynomial meets every x, or their shapes broadcast.
  bool tensor = true;
};

/// The polynomial at x. Further axes of c hold further polynomials, and come first in the result.
Tensor polyval(const Operand& x, const Tensor& c, PolyvalOptions options = {});

/// The product of two polynomials, with any leading zeros kept.
Tensor polymul(const Tensor& c1, const Tensor& c2);

/// The polynomial with a vector of roots and a leading coefficient of 1.
Tensor polyfromroots(const Tensor& roots);

/// The complex roots, in the order of their real and then their imaginary parts (*host*). Throws
/// `LinAlgError` if a coefficient is not finite.
Tensor polyroots(const Tensor& c);

}  // namespace polynomial
}  // namespace plait
#pragma GCC visibility pop
