// Sums, differences and products of complex numbers, for kernels written for any `Element`.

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
