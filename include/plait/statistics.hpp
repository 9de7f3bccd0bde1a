#pragma once

#include <string_view>
#include <utility>

#include "plait/creation.hpp"

// Integers give `float32` where a result need not be one of them. Functions here throw `TypeError`
// for complex numbers, `cov` and `corrcoef` aside. None waits for a GPU: a wrong *value* in a
// tensor there is a `ValueError` at the next read.
#pragma GCC visibility push(default)
namespace plait {

/// The middle element, or the mean of the two middle ones; NaN if there is a NaN or no element.
/// Throws `TypeError` for complex numbers.
Tensor median(const Tensor& x, const ReduceOptions& options = {});

/// Options of `quantile` and `percentile`.
struct QuantileOptions {
  Axes axis{};
  /// Any of NumPy's thirteen methods.
  std::string_view method = "linear";
  bool keepdims = false;
};

/// The values below which the fractions q of the elements lie, as in NumPy; q's axes come first.
/// NaN if there is a NaN or no element. The methods lower, higher, nearest, inverted_cdf and
/// closest_observation pick an element and keep its dtype; linear, midpoint, averaged_inverted_cdf,
/// interpolated_inverted_cdf, hazen, weibull, median_unbiased and normal_unbiased interpolate.
/// Throws `ValueError` for another method, a q outside [0, 1], or no integer to pick.
Tensor quantile(const Tensor& x, const NestedList& q, const QuantileOptions& options = {});
/// As above, with q on x's device and differentiable.
Tensor quantile(const Tensor& x, const Tensor& q, const QuantileOptions& options = {});
/// As `quantile`, with q from 0 to 100.
Tensor percentile(const Tensor& x, const NestedList& q, const QuantileOptions& options = {});
/// As above, with q on x's device and differentiable.
Tensor percentile(const Tensor& x, const Tensor& q, const QuantileOptions& options = {});

/// Options of `mode`. As in SciPy the first axis is the default; `Axes()` is all of them.
struct ModeOptions {
  Axes axis = 0;
  /// `"propagate"`, `"omit"` or `"raise"`.
  std::string_view nan_policy = "propagate";
  bool keepdims = false;
};

/// What `mode` returns.
struct ModeResult {
  Tensor mode;
  Tensor count;
};

/// The commonest element, the smallest on a tie, and its count, as in SciPy: NaNs count as one
/// value unless omitted, and no elements give NaN and 0. Throws `ValueError` for an empty axis of
/// integers, an unknown `nan_policy`, or a NaN if that is "raise".
ModeResult mode(const Tensor& x, const ModeOptions& options = {});

/// Options of `skew`; `axis` and `nan_policy` are as for `mode`.
struct SkewOptions {
  Axes axis = 0;
  /// `false` corrects for the size of the sample.
  bool bias = true;
  std::string_view nan_policy = "propagate";
  bool keepdims = false;
};

/// The third standardised moment, as in SciPy; NaN if all elements are equal. Throws `ValueError`
/// for an unknown `nan_policy`, or a NaN if that is "raise".
Tensor skew(const Tensor& x, const SkewOptions& options = {});

/// Options of `kurtosis`; those that `skew` has too mean the same.
struct KurtosisOptions {
  Axes axis = 0;
  /// Subtract 3, so that a normal distribution gives 0.
  bool fisher = true;
  bool bias = true;
  std::string_view nan_policy = "propagate";
  bool keepdims = false;
};

/// The fourth standardised moment, less 3 if `fisher`; otherwise as `skew`.
Tensor kurtosis(const Tensor& x, const KurtosisOptions& options = {});

/// Options of `cov`.
struct CovOptions {
  /// More variables, with as many observations.
  std::optional<Tensor> y{};
  /// Whether each row is a variable, rather than each column.
  bool rowvar = true;
  /// Makes `ddof` 0 by default, rather than 1.
  bool bias = false;
  /// The divisor is the number of observations less this.
  std::optional<std::int64_t> ddof{};
  /// How often each observation was made.
  std::optional<Tensor> fweights{};
  /// How much each observation matters.
  std::optional<Tensor> aweights{};
};

/// The covariance matrix of some variables, or the variance of one, as in NumPy. Throws
/// `ValueError` for more than two axes, differing numbers of observations or a negative weight, and
/// `TypeError` for `fweights` that are not integers.
Tensor cov(const Tensor& x, const CovOptions& options = {});

/// Options of `corrcoef`, as for `cov`.
struct CorrcoefOptions {
  std::optional<Tensor> y{};
  bool rowvar = true;
};

/// Pearson's correlation coefficients, as in NumPy; NaN for a constant variable. Throws as `cov`
/// does.
Tensor corrcoef(const Tensor& x, const CorrcoefOptions& options = {});

/// Options of `histogram`.
struct HistogramOptions {
  /// The outer edges of equal bins, by default the smallest and largest element.
  std::optional<std::pair<double, double>> range{};
  /// Divide by the total and by each bin's width, so that the integral is 1.
  bool density = false;
  /// What each element counts as, in place of 1.
  std::optional<Tensor> weights{};
};

/// What `histogram` returns.
struct HistogramResult {
  Tensor hist;
  Tensor bin_edges;
};

/// How many elements lie in each of `bins` equal bins, as in NumPy: a bin holds its left edge, and
/// the last also its right one. The edges are `float32` unless x is `float64`. Throws `ValueError`
/// for no bins, weights of another shape, or a range that is not finite, is reversed, or is too
/// narrow for distinct edges.
HistogramResult histogram(const Tensor& x, std::int64_t bins = 10,
                          const HistogramOptions& options = {});
/// As above, between the given edges and without regard to `range`. Throws `ValueError` unless they
/// are a vector that never decreases.
HistogramResult histogram(const Tensor& x, const Tensor& bins,
                          const HistogramOptions& options = {});

}  // namespace plait
#pragma GCC visibility pop
