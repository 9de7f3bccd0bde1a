// Sums, differences and products of complex numbers, for kernels written for any `Element`.

#pragma once

#include "backends/cuda/codegen/dtypes.cuh"

namespace plait::kernels {

template <class Part>
inline Complex<Part> operator+(Complex<Part> a, Complex<Part> b) {
  return {a.real + b.real, a.imag + b.imag};
}

template <class Part>
inline Complex<Part> operator-(Complex<Part> a, Complex<Part> b) {
  return {a.real - b.real, a.imag - b.imag};
}

template <class Part>
inline Complex<Part> operator*(Complex<Part> a, Complex<Part> b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

}  // namespace plait::kernels
