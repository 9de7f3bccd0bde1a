#pragma once

// What the functions of linear algebra share: arguments, results, checks and small pieces of
// matrices.

#include "ops/kit/formula.hpp"
#include "ops/reductions/offsets.hpp"
#include "plait/linalg.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"

namespace plait::linalg {

using detail::AxisSet;
using detail::Combine;
using detail::fail;
using detail::Formula;
using detail::joined;
using detail::power_of_two;
using detail::real_type;
using detail::sublist;
using detail::Value;
using detail::Values;
using std::int64_t;

/// What `dtype` is computed in: `float32`, `float64` or their complex types.
inline DType working_type(DType dtype) { return detail::compute_type(detail::inexact_type(dtype)); }
/// x in its working type.
Tensor working(const Tensor& x);
void check_matrices(const Tensor& x, const char* function);
void check_square(const Tensor& x, const char* function);
/// `working(x)`, which must be a stack of matrices.
Tensor matrices(const Tensor& x, const char* function);
Tensor square_matrices(const Tensor& x, const char* function);
/// A contiguous result for arguments of dtype `given`: narrow again if that was.
Tensor rounded(const Tensor& result, DType given);
/// Whether `given` is the second of an option's two names. Throws `ValueError` for neither.
bool is_second(std::string_view given, std::array<std::string_view, 2> names, const char* function);

/// The two sides of a @ x = b, in one working dtype and with b as matrices.
struct Equations {
  /// `left` has one entry along `axis` for each equation.
  Equations(const Tensor& left, const Tensor& right, const char* function, int axis = -2);
  /// A solution, in the form that b was given in.
  Tensor finish(const Tensor& x) const;

  DType given;
  bool is_vector;
  Tensor a;
  Tensor b;
};

inline Shape batch_of(const Tensor& x) { return sublist(x.shape(), 0, -2); }
/// A view of x's matrices, repeated to fill `batch`.
Tensor with_batch(const Tensor& x, const Shape& batch);
inline Tensor as_row(const Tensor& v) { return expand_dims(v, -2); }
inline Tensor as_column(const Tensor& v) { return expand_dims(v, -1); }
/// The entries of an axis from `start` on.
inline Tensor from(const Tensor& x, int axis, int64_t start) {
  return narrow(x, axis, start, x.shape(axis) - start);
}
/// The first `count` entries of an axis.
inline Tensor first(const Tensor& x, int axis, int64_t count) { return narrow(x, axis, 0, count); }
Tensor conjugate(const Tensor& x);
inline Tensor adjoint(const Tensor& x) { return conjugate(x).mT(); }
Tensor real_part(const Tensor& x);
/// (x + xᴴ) / 2.
Tensor hermitian_part(const Tensor& x);
/// An identity matrix of x's dtype and device, by default square.
Tensor identity(const Tensor& x, int64_t rows, std::optional<int64_t> columns = {});

/// The row and the column of each element of x's matrices.
struct Grid {
  explicit Grid(const Tensor& x);
  Tensor i;
  Tensor j;
};

Value is_finite(const Value& x);
/// `power_of_two` of each element, or 1 where that is not finite.
Tensor exact_unit(const Tensor& sizes);
/// The sums of the squared magnitudes along axes, which stay. Nothing guards against overflow.
Tensor squared_lengths(const Tensor& x, const Axes& axes);
/// The largest real or imaginary part of each matrix, as [..., 1, 1], with no gradient.
Tensor largest_magnitude(const Tensor& x);

/// Throws `LinAlgError`, "function: the matrix at batch entry 3 cause", for the first matrix whose
/// one element of `holds` is false. A GPU does so at the next read.
void require_each(const Tensor& holds, const char* function, const char* cause);
/// Whether each matrix is finite throughout.
Tensor are_finite(const Tensor& x);
void require_finite(const Tensor& x, const char* function);
/// Requires each triangular matrix with this diagonal to have an inverse.
void require_regular(const Tensor& diagonals, const char* function);

}  // namespace plait::linalg
