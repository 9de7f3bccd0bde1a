// What a block needs to work on one matrix. Its `TEAM` threads form groups of `LANES`: a group
// takes a column, and its lanes take the rows. The host defines those, `Element`, `Real` and
// `IS_STAGED`.

template <class T>
inline Complex<T> operator*(Complex<T> a, T b) {
  return {a.real * b, a.imag * b};
}
template <class T>
inline Complex<T> operator/(Complex<T> a, T b) {
  return {a.real / b, a.imag / b};
}

// As a branch of `?:`, `Element{x}` would not do: NVRTC 13.0 leaves its imaginary part undefined
// there, unless x is a constant.
inline Element from_real(Real x) { return Element{x}; }

inline Real real(Real x) { return x; }
inline Real real(Complex<Real> z) { return z.real; }
inline Real imag(Real) { return 0; }
inline Real imag(Complex<Real> z) { return z.imag; }
inline Real conj(Real x) { return x; }
inline Complex<Real> conj(Complex<Real> z) { return {z.real, -z.imag}; }
inline Real squared(Real x) { return x * x; }
inline Real squared(Complex<Real> z) { return z.real * z.real + z.imag * z.imag; }
inline Real modulus(Real x) { return fabs(x); }
inline Real modulus(Complex<Real> z) { return hypot(z.real, z.imag); }
// Within a small factor of the modulus.
inline Real magnitude(Real x) { return fabs(x); }
inline Real magnitude(Complex<Real> z) { return fabs(z.real) + fabs(z.imag); }

inline Complex<Real> operator/(Complex<Real> a, Complex<Real> b) {
  const Real scale = fmax(fabs(b.real), fabs(b.imag));
  return a / scale * conj(b / scale) / squared(b / scale);
}

constexpr int GROUPS = TEAM / LANES;
inline int lane() { return threadIdx.x % LANES; }
inline int group() { return threadIdx.x / LANES; }

// The whole warp must call these. Each lane gets its group's result.
template <class Combine>
inline Real across_group(Real x, Combine combine) {
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2)
    x = combine(x, __shfl_xor_sync(~0U, x, distance));
  return x;
}
inline Real group_sum(Real x) {
  return across_group(x, [](Real a, Real b) { return a + b; });
}
inline Complex<Real> group_sum(Complex<Real> z) { return {group_sum(z.real), group_sum(z.imag)}; }

inline Real from_thread(Real x, int thread) { return __shfl_sync(~0U, x, thread); }
inline Complex<Real> from_thread(Complex<Real> z, int thread) {
  return {from_thread(z.real, thread), from_thread(z.imag, thread)};
}

struct Range {
  int begin, end;
};

// Calls `body(i, j)` for a block of rows and columns, then waits for the team.
template <class Body>
inline void for_each(Range rows, Range columns, Body body) {
  if (columns.end - columns.begin == 1) {
    for (int i = rows.begin + threadIdx.x; i < rows.end; i += TEAM) body(i, columns.begin);
  } else if (rows.end - rows.begin == 1) {
    for (int j = columns.begin + threadIdx.x; j < columns.end; j += TEAM) body(rows.begin, j);
  } else {
    for (int j = columns.begin + group(); j < columns.end; j += GROUPS) {
      for (int i = rows.begin + lane(); i < rows.end; i += LANES) body(i, j);
    }
  }
  __syncthreads();
}

struct Matrix {
  Element* data;
  int rows, columns;
  int row_step, column_step;

  Element& operator()(int i, int j) const {
    return data[Index(i) * row_step + Index(j) * column_step];
  }
  Matrix transposed() const { return {data, columns, rows, column_step, row_step}; }
};

// Calls `work` on a matrix, or if `IS_STAGED` on a copy in shared memory, which is then written
// back. The copy's columns are spaced so that groups use different banks.
template <class Work>
inline void update(Matrix matrix, Work work) {
  if (!IS_STAGED) return work(matrix);
  extern __shared__ Element staged[];
  const Matrix copy{staged, matrix.rows, matrix.columns, 1, (matrix.rows + 3) / 4 * 4 | 4};
  const Range rows{0, matrix.rows}, columns{0, matrix.columns};
  for_each(rows, columns, [&](int i, int j) { copy(i, j) = matrix(i, j); });
  work(copy);
  for_each(rows, columns, [&](int i, int j) { matrix(i, j) = copy(i, j); });
}
