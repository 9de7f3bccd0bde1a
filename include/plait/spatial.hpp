#pragma once

#include <string_view>

#include "plait/tensor.hpp"

// Distances between points, as in SciPy. None of these waits for a GPU: a wrong *value* in a tensor
// there is a `ValueError` at the next read.
#pragma GCC visibility push(default)
namespace plait {
namespace spatial {

/// Options of `cdist` and `pdist`.
struct DistanceOptions {
  std::string_view metric = "euclidean";
  /// The order of `"minkowski"`, 2 by default.
  std::optional<double> p{};
  /// A weight for each coordinate.
  std::optional<Tensor> w{};
};

/// The distance from each row of x1 [..., M, K] to each of x2 [..., N, K], as [..., M, N]; integers
/// give `float32`. The metric is euclidean, sqeuclidean, cityblock, chebyshev, minkowski, cosine,
/// correlation, hamming or jaccard. Nearby points lose no accuracy, and the gradient at a distance
/// of 0 is 0. Throws `ValueError` for another metric, shapes that do not fit, a negative weight or
/// a `p` that is not positive, and `TypeError` for complex numbers.
Tensor cdist(const Tensor& x1, const Tensor& x2, const DistanceOptions& options = {});

/// The distances between the rows i < j of a matrix, as a vector in the order of i, then j.
/// Otherwise as `cdist`.
Tensor pdist(const Tensor& x, const DistanceOptions& options = {});

/// Options of `squareform`.
struct SquareformOptions {
  /// `"tomatrix"` or `"tovector"` insists on that direction.
  std::string_view force = "no";
  /// Whether a matrix must be symmetric with zeros on its diagonal.
  bool checks = true;
};

/// The symmetric matrix of a vector as `pdist` gives it, or that vector of a matrix. Throws
/// `ValueError` for a length that no matrix gives, or a matrix that is not square or fails
/// `checks`.
Tensor squareform(const Tensor& x, SquareformOptions options = {});

}  // namespace spatial
}  // namespace plait
#pragma GCC visibility pop
