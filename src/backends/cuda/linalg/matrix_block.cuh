// What a thread block needs to work on one matrix. Its threads form groups: a group takes a column,
// and the group's lanes take the rows.
//
// Config has:
//   THREADS, LANES  the sizes of the block and of a group, which is within a warp.
//   Element, Real   the type of an element and of its real part.
//   Index           the type of an offset in the matrix.
//   IS_STAGED       whether work is done on a copy in dynamic shared memory.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/linalg/complex_math.cuh"

namespace plait::kernels {

template <class Config>
struct MatrixBlock {
  using Element = typename Config::Element;
  using Real = typename Config::Real;
  using Index = typename Config::Index;
  static constexpr int THREADS = Config::THREADS;
  static constexpr int LANES = Config::LANES;
  static constexpr int IS_STAGED = Config::IS_STAGED;

  // As a branch of `?:`, `Element{x}` would not do: NVRTC 13.0 leaves its imaginary part undefined
  // there, unless x is a constant.
  static Element from_real(Real x) { return Element{x}; }

  static constexpr int GROUPS = THREADS / LANES;
  static int lane() { return threadIdx.x % LANES; }
  static int group() { return threadIdx.x / LANES; }

  // The whole warp must call these. Each lane gets its group's result.
  template <class Combine>
  static Real across_group(Real x, Combine combine) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
      x = combine(x, __shfl_xor_sync(~0U, x, distance));
    return x;
  }
  static Real group_sum(Real x) {
    return across_group(x, [](Real a, Real b) { return a + b; });
  }
  static Complex<Real> group_sum(Complex<Real> z) { return {group_sum(z.real), group_sum(z.imag)}; }

  static Real from_thread(Real x, int thread) { return __shfl_sync(~0U, x, thread); }
  static Complex<Real> from_thread(Complex<Real> z, int thread) {
    return {from_thread(z.real, thread), from_thread(z.imag, thread)};
  }

  struct Range {
    int begin, end;
  };

  // Calls `body(i, j)` for a range of rows and columns, then waits at a barrier.
  template <class Body>
  static void for_each(Range rows, Range columns, Body body) {
    if (columns.end - columns.begin == 1) {
      for (int i = rows.begin + threadIdx.x; i < rows.end; i += THREADS) body(i, columns.begin);
    } else if (rows.end - rows.begin == 1) {
      for (int j = columns.begin + threadIdx.x; j < columns.end; j += THREADS) body(rows.begin, j);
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
  // back. The copy's columns are padded so that groups avoid bank conflicts.
  template <class Work>
  static void update(Matrix matrix, uint8* shared, Work work) {
    if (!IS_STAGED) return work(matrix);
    const Matrix copy{reinterpret_cast<Element*>(shared), matrix.rows, matrix.columns, 1,
                      (matrix.rows + 3) / 4 * 4 | 4};
    const Range rows{0, matrix.rows}, columns{0, matrix.columns};
    for_each(rows, columns, [&](int i, int j) { copy(i, j) = matrix(i, j); });
    work(copy);
    for_each(rows, columns, [&](int i, int j) { matrix(i, j) = copy(i, j); });
  }
};

}  // namespace plait::kernels
