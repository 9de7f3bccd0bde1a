// Functions that let one factorization serve real and complex elements.

#pragma once

#include "backends/cuda/codegen/complex.cuh"

namespace plait::kernels {

template <class T>
inline Complex<T> operator*(Complex<T> a, T b) {
  return {a.real * b, a.imag * b};
}
template <class T>
inline Complex<T> operator/(Complex<T> a, T b) {
  return {a.real / b, a.imag / b};
}

template <class Real>
inline Real real(Real x) {
  return x;
}
template <class Real>
inline Real real(Complex<Real> z) {
  return z.real;
}
template <class Real>
inline Real imag(Real) {
  return 0;
}
template <class Real>
inline Real imag(Complex<Real> z) {
  return z.imag;
}
template <class Real>
inline Real conj(Real x) {
  return x;
}
template <class Real>
inline Complex<Real> conj(Complex<Real> z) {
  return {z.real, -z.imag};
}
template <class Real>
inline Real squared(Real x) {
  return x * x;
}
template <class Real>
inline Real squared(Complex<Real> z) {
  return z.real * z.real + z.imag * z.imag;
}
template <class Real>
inline Real modulus(Real x) {
  return fabs(x);
}
template <class Real>
inline Real modulus(Complex<Real> z) {
  return hypot(z.real, z.imag);
}
// Within a small factor of the modulus.
template <class Real>
inline Real magnitude(Real x) {
  return fabs(x);
}
template <class Real>
inline Real magnitude(Complex<Real> z) {
  return fabs(z.real) + fabs(z.imag);
}

template <class Real>
inline Complex<Real> operator/(Complex<Real> a, Complex<Real> b) {
  const Real scale = fmax(fabs(b.real), fabs(b.imag));
  return a / scale * conj(b / scale) / squared(b / scale);
}

}  // namespace plait::kernels
