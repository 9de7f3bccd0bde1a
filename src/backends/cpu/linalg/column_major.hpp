#pragma once

// Matrices as LAPACK has them, and scratch memory for the factorizations that are built on it.

#include <algorithm>
#include <vector>

#include "backends/cpu/linalg/lapack.hpp"
#include "backends/cpu/linalg/serial_gemm.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/factorization.hpp"

namespace plait::detail::cpu {

template <class T>
struct Multiplied;

template <class T>
struct ColumnMajor {
  T* at(std::int64_t row, std::int64_t column) const { return data + column * step + row; }
  ColumnMajor block(std::int64_t row, std::int64_t column, std::int64_t height,
                    std::int64_t width) const {
    return {at(row, column), height, width, step};
  }
  /// All but the first rows and columns.
  ColumnMajor from(std::int64_t row, std::int64_t column) const {
    return block(row, column, rows - row, columns - column);
  }
  Multiplied<T> adjoint() const { return {*this, true}; }

  /// Calls `visit(j)` for each column, on the pool.
  template <class Visit>
  void for_each_column(const Visit& visit) const {
    parallel_ranges(columns, ceil_div(1 << 15, rows + 1),
                    [&](std::int64_t begin, std::int64_t end) {
                      for (std::int64_t j = begin; j < end; ++j) visit(j);
                    });
  }

  /// Copies `corner` to the top left, and fills the rest with `diagonal` and zeros.
  void assign(const ColumnMajor& corner, T diagonal = 0) const {
    for_each_column([&](std::int64_t j) {
      const std::int64_t given = j < corner.columns ? corner.rows : 0;
      if (given > 0 && corner.data != data) std::copy_n(corner.at(0, j), given, at(0, j));
      std::fill(at(given, j), at(rows, j), T{0});
      if (given <= j && j < rows) *at(j, j) = diagonal;
    });
  }

  void assign_transpose(const ColumnMajor& other) const {
    parallel_ranges(columns, 64, [&](std::int64_t begin, std::int64_t end) {
      transpose_kernel(sizeof(T))({reinterpret_cast<std::byte*>(other.at(begin, 0)), 1, other.step},
                                  {reinterpret_cast<std::byte*>(at(0, begin)), step, 1},
                                  end - begin, rows);
    });
  }

  T* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  /// From one column to the next.
  std::int64_t step = 0;
};

/// A matrix or its adjoint, as a factor of a product.
template <class T>
struct Multiplied {
  Multiplied(ColumnMajor<T> given, bool adjoint = false) : stored(given), is_adjoint(adjoint) {}

  ColumnMajor<T> stored;
  bool is_adjoint;
};

/// LAPACK's routines for one matrix of a `Factorization`, and memory that lasts as long as this.
template <class T>
class Workspace : public Lapack<T> {
 public:
  Workspace(const Factorization& what, const FactorizationOperands& operands, std::int64_t entry)
      : Lapack<T>(what.function()), what_(what), operands_(operands), entry_(entry) {}

  /// An output that has `rows` in each column.
  ColumnMajor<T> output(std::size_t which, std::int64_t rows) const {
    return {reinterpret_cast<T*>(operands_.output(which, entry_)), rows,
            operands_.outputs[which]->count() / operands_.count / rows, rows};
  }

  template <class Number = T>
  Number* vector(std::int64_t count) {
    arrays_.push_back(Array::allocate(operands_.outputs[0]->runtime(), {count}, dtype_of<Number>,
                                      what_.function()));
    return arrays_.back().template data<Number>();
  }
  T* zeros(std::int64_t count) { return std::fill_n(vector(count), count, T{0}) - count; }

  /// Columns are aligned, and an odd number of cache lines apart, so that they use all cache sets.
  ColumnMajor<T> matrix(std::int64_t rows, std::int64_t columns) {
    constexpr std::int64_t line = 64 / sizeof(T);
    const std::int64_t step = (ceil_div(rows, line) | 1) * line;
    return {vector(step * columns), rows, columns, step};
  }

  /// Sets c to a b, or adds that, on this thread. b may be larger than it has to be.
  void multiply(ColumnMajor<T> c, Multiplied<T> a, Multiplied<T> b, bool adds = false) const {
    const std::int64_t depth = a.is_adjoint ? a.stored.rows : a.stored.columns;
    if (depth == 0) {
      if (!adds) c.assign({});
    } else if constexpr (Lapack<T>::is_complex) {
      const T one = 1, kept = adds ? 1 : 0;
      gemm_(a.is_adjoint ? 'C' : 'N', b.is_adjoint ? 'C' : 'N', c.rows, c.columns, depth, &one,
            a.stored.data, a.stored.step, b.stored.data, b.stored.step, &kept, c.data, c.step);
    } else {
      // OpenBLAS takes a lock for each product, and on some processors uses half the vector.
      const auto transposed = [](Multiplied<T> x) {
        auto* data = reinterpret_cast<std::byte*>(x.stored.data);
        return x.is_adjoint ? Matrix{data, 1, x.stored.step} : Matrix{data, x.stored.step, 1};
      };
      serial_gemm(dtype_of<T>, transposed(b), transposed(a), transposed(c), c.columns, c.rows,
                  depth, adds);
    }
  }

 private:
  decltype(std::declval<Lapack<T>>().gemm()) gemm_ = this->gemm();
  const Factorization& what_;
  const FactorizationOperands& operands_;
  std::int64_t entry_;
  std::vector<Array> arrays_;
};

}  // namespace plait::detail::cpu
