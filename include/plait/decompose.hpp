#pragma once

#include <vector>

#include "plait/optional_list.hpp"
#include "plait/tensor.hpp"

// Tensors as products of smaller ones. A *mode* is an axis. Decompositions throw `ValueError` for a
// tensor that is empty or has fewer than two axes, or a rank that is not positive, and
// `LinAlgError` for one that is not finite.
#pragma GCC visibility push(default)
namespace plait {
namespace decompose {

/// The matrix with a row for each entry along `mode`, and the other axes flattened in their order.
Tensor unfold(const Tensor& x, int mode);
/// The tensor of `shape` that unfolds to `matrix`. Throws `ValueError` if there is none.
Tensor fold(const Tensor& matrix, int mode, const Shape& shape);
/// x with each vector along `mode` multiplied by `matrix`. Throws `ValueError` if they do not fit.
Tensor mode_product(const Tensor& x, const Tensor& matrix, int mode);

/// A core tensor that is multiplied along each mode by a matrix with orthonormal columns.
struct Tucker {
  Tensor core;
  std::vector<Tensor> factors;

  /// The tensor that this stands for.
  Tensor to_tensor() const;
};

/// The largest size of the core: one for all modes, or one for each. By default nothing is lost.
struct HosvdOptions {
  OptionalDims ranks{};
};

/// The higher-order SVD: each factor has the leading left singular vectors of an unfolding.
Tucker hosvd(const Tensor& x, const HosvdOptions& options = {});

/// When an iteration ends.
struct IterationOptions {
  std::int64_t iterations = 50;
  /// If positive, it also ends once the relative error changes by less. That waits for the device.
  double tol = 0;
};

/// `hosvd`, improved by fitting one factor after another to the rest.
Tucker tucker(const Tensor& x, const Dims& ranks, IterationOptions options = {});

/// A weighted sum of outer products, each of one column of every factor. Columns have length 1.
struct CP {
  Tensor weights;
  std::vector<Tensor> factors;

  /// The tensor that this stands for.
  Tensor to_tensor() const;
};

/// x as `rank` outer products, by alternating least squares from the factors of `hosvd`.
CP cp(const Tensor& x, std::int64_t rank, IterationOptions options = {});

/// A chain of cores of shape [rank before, size, rank after], with ranks of 1 at its ends.
struct TensorTrain {
  std::vector<Tensor> cores;

  /// The tensor that this stands for.
  Tensor to_tensor() const;
};

/// Options of `tensor_train`. By default nothing is lost.
struct TensorTrainOptions {
  /// The largest rank: one for all, or one for each pair of neighbouring modes.
  OptionalDims ranks{};
  /// If positive, ranks shrink while the relative error stays below it. That waits for the device.
  double tol = 0;
};

/// x as a tensor train, by one SVD after another.
TensorTrain tensor_train(const Tensor& x, const TensorTrainOptions& options = {});

}  // namespace decompose
}  // namespace plait
#pragma GCC visibility pop
