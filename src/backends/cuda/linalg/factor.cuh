// Batched factorizations of small matrices, with one block for each: unblocked right-looking LU
// with partial pivoting and Cholesky, Householder QR, triangular and banded solves, and the
// one-sided Jacobi method of the SVD. Loops have fixed bounds, so no input can hang a kernel.
//
// Config has `METHOD`, a `FactorMethod`, and what `MatrixBlock` needs.

#pragma once

#include "backends/cuda/linalg/factor_params.hpp"
#include "backends/cuda/linalg/matrix_block.cuh"

namespace plait::kernels {

template <class Config>
struct FactorKernel : MatrixBlock<Config> {
  using Block = MatrixBlock<Config>;
  using Element = typename Block::Element;
  using Real = typename Block::Real;
  using Matrix = typename Block::Matrix;
  using Range = typename Block::Range;
  using Block::across_group, Block::from_thread, Block::group, Block::group_sum, Block::lane;
  using Block::for_each, Block::from_real, Block::update;
  using Block::GROUPS, Block::LANES, Block::THREADS;

  static constexpr int MIN_BLOCKS = 0;
  static constexpr auto METHOD = FactorMethod(Config::METHOD);
  using Params = FactorParams;

  // The part of an operand that belongs to this block's matrix.
  template <class T = Element>
  static T* own(BatchedOperand operand, BlockIndex block) {
    return reinterpret_cast<T*>(static_cast<char*>(operand.data) + block.x * operand.step);
  }

  // Partial pivoting: finds the first row, from k on, that has the largest element of column k.
  static int pivot_row(Matrix a, int k, int end) {
    Real largest = -1;
    int row = k;
    for (int i = k + lane(); i < end; i += LANES) {
      if (magnitude(a(i, k)) > largest) largest = magnitude(a(i, k)), row = i;
    }
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
      const Real other = __shfl_xor_sync(~0U, largest, distance);
      const int other_row = __shfl_xor_sync(~0U, row, distance);
      if (other > largest || (other == largest && other_row < row))
        largest = other, row = other_row;
    }
    __syncthreads();
    return row;
  }

  static void swap_rows(Matrix a, int k, int other, Range columns) {
    for_each({k, k + 1}, columns, [&](int, int j) {
      const Element kept = a(k, j);
      a(k, j) = a(other, j);
      a(other, j) = kept;
    });
  }

  // A rank-1 update: subtracts column k of a times row k of b from other rows of b.
  static void subtract_row(Matrix a, Matrix b, int k, Range rows, Range columns) {
    for_each(rows, columns, [&](int i, int j) { b(i, j) = b(i, j) - a(i, k) * b(k, j); });
  }

  // One step of Gaussian elimination, on the rows before `end` and within `columns`.
  static int eliminate(Matrix a, int k, int end, Range columns) {
    const int row = pivot_row(a, k, end);
    swap_rows(a, k, row, columns);
    const Element pivot = a(k, k);
    if (magnitude(pivot) == 0) return row;
    for_each({k + 1, end}, {k, k + 1}, [&](int i, int) { a(i, k) = a(i, k) / pivot; });
    subtract_row(a, a, k, {k + 1, end}, {k + 1, columns.end});
    return row;
  }

  // Forward or back substitution, for a matrix `a` with nothing further than `reach` from its
  // diagonal.
  static void substitute(Matrix a, Matrix b, bool is_lower, bool has_unit_diagonal, int reach) {
    const int n = b.rows;
    for (int step = 0; step < n; ++step) {
      const int k = is_lower ? step : n - 1 - step;
      if (!has_unit_diagonal)
        for_each({k, k + 1}, {0, b.columns}, [&](int, int j) { b(k, j) = b(k, j) / a(k, k); });
      const Range rows =
          is_lower ? Range{k + 1, min(n, k + 1 + reach)} : Range{max(0, k - reach), k};
      subtract_row(a, b, k, rows, {0, b.columns});
    }
  }

  // As `substitute`, for one column that a warp holds in its registers.
  static void substitute_in_warp(Matrix a, Element* b, bool is_lower, bool has_unit_diagonal) {
    const int n = a.rows, i = min(int(threadIdx.x), n - 1);
    const Element divisor = has_unit_diagonal ? Element{1} : a(i, i);
    Element x = b[i];
#pragma unroll 8
    for (int step = 0; step < n; ++step) {
      const int k = is_lower ? step : n - 1 - step;
      const Element factor = a(i, k), solved = from_thread(x / divisor, k);
      x = i == k ? solved : (i > k) == is_lower ? x - factor * solved : x;
    }
    if (threadIdx.x < n) b[i] = x;
  }

  static void solve_band(Matrix stored, int below, Matrix b) {
    const int n = b.rows, above = stored.rows - 1 - below;
    // With a column stride one smaller, band storage can be indexed as the full matrix.
    const Matrix a{stored.data + above, n, n, 1, stored.column_step - 1};
    for (int k = 0; k < n; ++k) {
      const int end = min(n, k + 1 + below);
      swap_rows(b, k, eliminate(a, k, end, {k, min(n, k + 1 + above)}), {0, b.columns});
      subtract_row(a, b, k, {k + 1, end}, {0, b.columns});
    }
    substitute(a, b, false, false, above);
  }

  static void factor_cholesky(Matrix a) {
    const int n = a.rows;
    for (int k = 0; k < n; ++k) {
      const Real root = sqrt(real(a(k, k)));
      __syncthreads();
      for_each({k, n}, {k, k + 1},
               [&](int i, int) { a(i, k) = i == k ? from_real(root) : a(i, k) / root; });
      for_each({k + 1, n}, {k + 1, n}, [&](int i, int j) {
        if (i >= j) a(i, j) = a(i, j) - a(i, k) * conj(a(j, k));
      });
    }
  }

  // Multiplies the columns after k by I - scale v vᴴ, where v is 1 at k and column k below that.
  static void apply_reflection(Matrix a, int k, Element scale) {
    for (int first = k + 1; first < a.columns; first += GROUPS) {
      const int j = first + group(), end = j < a.columns ? a.rows : 0;
      const auto v = [&](int i) { return i == k ? Element{1} : a(i, k); };
      Element along{};
      for (int i = k + lane(); i < end; i += LANES) along = along + conj(v(i)) * a(i, j);
      along = scale * group_sum(along);
      for (int i = k + lane(); i < end; i += LANES) a(i, j) = a(i, j) - v(i) * along;
    }
    __syncthreads();
  }

  // Householder QR, as in LAPACK's geqr2.
  static void reflect_columns(Matrix a, Element* scales) {
    for (int k = 0; k < min(a.rows, a.columns); ++k) {
      Real unit = 0, below = 0;
      for (int i = k + lane(); i < a.rows; i += LANES) unit = fmax(unit, magnitude(a(i, k)));
      unit = across_group(unit, [](Real x, Real y) { return fmax(x, y); });
      if (unit == 0) unit = 1;
      for (int i = k + 1 + lane(); i < a.rows; i += LANES) below += squared(a(i, k) / unit);
      below = group_sum(below);
      const Element head = a(k, k) / unit;
      const bool is_done = below == 0 && imag(head) == 0;
      const Real length = -copysign(sqrt(squared(head) + below), real(head));
      const Element scale = is_done ? Element{} : (from_real(length) - head) / length;
      if (threadIdx.x == 0) scales[k] = scale;
      __syncthreads();
      if (is_done) continue;
      for_each({k, a.rows}, {k, k + 1}, [&](int i, int) {
        a(i, k) = i == k ? from_real(length * unit) : a(i, k) / unit / (head - from_real(length));
      });
      apply_reflection(a, k, conj(scale));
    }
  }

  // Forms Q from the reflections, as in LAPACK's org2r.
  static void expand(Matrix a, const Element* scales, int count) {
    for_each({0, a.rows}, {count, a.columns}, [&](int i, int j) { a(i, j) = from_real(i == j); });
    for (int k = count - 1; k >= 0; --k) {
      const Element scale = scales[k];
      apply_reflection(a, k, scale);
      for_each({0, a.rows}, {k, k + 1}, [&](int i, int) {
        a(i, k) = i < k ? Element{} : i == k ? Element{1} - scale : Element{} - scale * a(i, k);
      });
    }
  }

  // A Jacobi rotation. Makes two columns orthogonal in their first `height` rows, unless they are
  // already.
  static bool rotate(Matrix a, int p, int q, int height, Real tolerance) {
    constexpr Real epsilon = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;
    Real pp = 0, qq = 0;
    Element pq{};
    for (int i = lane(); i < height; i += LANES) {
      const Element x = a(i, p), y = a(i, q);
      pp += squared(x), qq += squared(y), pq = pq + x * conj(y);
    }
    pp = group_sum(pp), qq = group_sum(qq), pq = group_sum(pq);
    const Real overlap = modulus(pq);
    if (!(overlap > tolerance * epsilon * sqrt(pp) * sqrt(qq)) ||
        fmin(pp, qq) < epsilon * epsilon * epsilon) {
      return false;
    }
    const Real cotangent = (qq - pp) / (2 * overlap);
    const Real tangent = copysign(1 / (fabs(cotangent) + hypot(Real(1), cotangent)), cotangent);
    const Real cosine = 1 / sqrt(1 + tangent * tangent);
    const Element sine = pq / overlap * (cosine * tangent);
    // 1 - cosine, since a cosine that rounds to 1 would lengthen both columns.
    const Real versine = squared(sine) / (1 + cosine);
    for (int i = lane(); i < a.rows; i += LANES) {
      const Element x = a(i, p), y = a(i, q);
      a(i, p) = x - (sine * y + x * versine);
      a(i, q) = y + (conj(sine) * x - y * versine);
    }
    return true;
  }

  // One-sided Jacobi. Columns meet as in a round-robin tournament, a pair for each group.
  static bool rotate_until_orthogonal(Matrix a, int height) {
    constexpr int most_sweeps = 60;
    const int rounds = (a.columns - 1) | 1;
    const Real tolerance = fmax(Real(2), sqrt(Real(height)) / 2);
    for (int sweep = 0; sweep < most_sweeps; ++sweep) {
      bool has_rotated = false;
      for (int round = 0; round < rounds; ++round) {
        for (int first = 0; 2 * first < rounds; first += GROUPS) {
          const int pair = first + group();
          const int p = pair == 0 ? rounds : round + pair - (round + pair < rounds ? 0 : rounds);
          const int q = round - pair + (round < pair ? rounds : 0);
          const bool exists = 2 * pair < rounds && p < a.columns;
          has_rotated |= rotate(a, p, q, exists ? height : 0, tolerance);
        }
        __syncthreads();
      }
      if (!__syncthreads_or(has_rotated)) return true;
    }
    return false;
  }

  // Turns pivots into a permutation. Each thread follows one row back through the exchanges.
  static void trace_rows(const int* pivots, int steps, int64* rows, int count) {
    for (int i = threadIdx.x; i < count; i += THREADS) {
      int row = i;
#pragma unroll 8
      for (int k = steps - 1; k >= 0; --k) {
        const int other = min(max(pivots[k] - 1, 0), count - 1);
        row = row == k ? other : row == other ? k : row;
      }
      rows[i] = row;
    }
  }

  static void run(const Params& params, BlockIndex block, uint8* shared) {
    wait_for_earlier_kernels();
    const int m = params.rows, n = params.columns, size = params.size,
              second_size = params.second_size;
    const Matrix first{own(params.first, block), m, n, 1, m};
    bool has_converged = true;
    if constexpr (METHOD == FactorMethod::lu) {
      update(first, shared, [&](Matrix a) {
        for (int k = 0; k < min(m, n); ++k) {
          const int row = eliminate(a, k, m, {0, n});
          if (threadIdx.x == 0) own<int>(params.second, block)[k] = row + 1;
        }
      });
    } else if constexpr (METHOD == FactorMethod::permutation) {
      trace_rows(own<int>(params.second, block), m, own<int64>(params.first, block), size);
    } else if constexpr (METHOD == FactorMethod::cholesky) {
      update(params.is_lower ? first : first.transposed(), shared,
             [](Matrix a) { factor_cholesky(a); });
    } else if constexpr (METHOD == FactorMethod::reflect) {
      update(first, shared, [&](Matrix a) { reflect_columns(a, own(params.second, block)); });
    } else if constexpr (METHOD == FactorMethod::expand_reflections) {
      update(first, shared, [&](Matrix a) { expand(a, own(params.second, block), second_size); });
    } else if constexpr (METHOD == FactorMethod::solve_triangular) {
      const Matrix stored{own(params.second, block), n, n, 1, n};
      const Matrix a = params.is_transposed ? stored.transposed() : stored;
      const bool is_lower = params.is_lower != params.is_transposed;
      if (THREADS == 32 && m == 1 && n <= THREADS) {
        substitute_in_warp(a, first.data, is_lower, params.has_unit_diagonal);
      } else {
        update(first.transposed(), shared,
               [&](Matrix b) { substitute(a, b, is_lower, params.has_unit_diagonal, n); });
      }
    } else if constexpr (METHOD == FactorMethod::solve_banded) {
      solve_band(first, size, {own(params.second, block), n, second_size, 1, n});
    } else {
      update(first, shared, [&](Matrix a) { has_converged = rotate_until_orthogonal(a, size); });
    }
    if (threadIdx.x == 0) *own<int>(params.status, block) = !has_converged;
  }
};

}  // namespace plait::kernels
