#pragma once

// The factorizations of working matrices, without gradients. Results may be any view.

#include "linalg/support.hpp"
#include "primitives/backend.hpp"
#include "primitives/factorization.hpp"

namespace plait::linalg {

using detail::Factorization;
using Method = Factorization::Method;

/// Whether the device has a kernel for this first input.
detail::KernelSupport kernel_support(const Factorization& what, const Tensor& first_input);
/// The primitive's outputs: from the device's kernel, or else from `compose`.
Tensors run(const Factorization& what, Tensors inputs);
/// The methods up to `solve_triangular`, and `orthogonalize`, in element-wise steps and reductions.
Tensors compose(const Factorization& what, const Tensors& inputs);
void require_converged(const Tensor& status, const char* function);

struct LuFactors {
  /// Factors a, which may be singular.
  static LuFactors of(const Tensor& a, const char* function);
  /// For each row of L @ U, the row of the matrix that it equals.
  Tensor rows(const char* function) const;

  Tensor packed;
  /// They count from 1.
  Tensor pivots;
};

/// Householder's QR.
struct Reflections {
  Reflections(const Tensor& a, const char* function_name);
  Tensor q(int64_t columns) const;

  /// R, with the reflections' vectors below it.
  Tensor packed;
  Tensor scales;
  const char* function;
};

/// The part of a matrix that a triangular solve reads.
struct Triangle {
  bool is_lower;
  bool has_unit_diagonal = false;

  Triangle transposed() const { return {!is_lower, has_unit_diagonal}; }
};

/// The x for which a @ x = b. a's batch must broadcast to b's.
Tensor substitute(const Tensor& a, const Tensor& b, Triangle triangle, const char* function);

enum class Vectors : std::uint8_t { none, thin, full };

/// Only the lower triangle is read. Both require finite matrices.
EigResult factor_hermitian(const Tensor& a, Vectors vectors, const char* function);
SvdResult factor_singular(const Tensor& a, Vectors vectors, const char* function);

}  // namespace plait::linalg
