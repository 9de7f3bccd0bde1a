#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "plait/indexing.hpp"
#include "plait/scan.hpp"

// NumPy's everyday functions beyond the array API standard. Integers give `float32` where a result
// need not be one of them. An axis out of range throws `IndexError`.
#pragma GCC visibility push(default)
namespace plait {

// Comparing.

/// Options of `isclose` and `allclose`.
struct CloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  /// Whether NaN is close to NaN.
  bool equal_nan = false;
};

/// Whether |a - b| <= atol + rtol * |b|, with broadcasting. An infinity is close only to itself.
Tensor isclose(const Operand& a, const Operand& b, CloseOptions options = {});
/// Whether `isclose` holds everywhere. Waits for the device.
bool allclose(const Operand& a, const Operand& b, CloseOptions options = {});

/// Options of `array_equal`.
struct EqualOptions {
  bool equal_nan = false;
};

/// Whether the shapes and all the elements are equal. Waits for the device.
bool array_equal(const Tensor& a, const Tensor& b, EqualOptions options = {});

// Missing values.

/// Options of `nan_to_num`.
struct NanToNumOptions {
  double nan = 0;
  /// By default the dtype's largest and lowest finite numbers.
  std::optional<double> posinf{};
  std::optional<double> neginf{};
};

/// A copy of x with numbers in place of NaN and the infinities, in both parts if it is complex.
Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options = {});
/// As `sum`, without the NaNs.
Tensor nansum(const Tensor& x, const SumOptions& options = {});
/// As `mean`, without the NaNs; NaN if there is nothing else.
Tensor nanmean(const Tensor& x, const ReduceOptions& options = {});
/// As `max`, without the NaNs; NaN if there is nothing else.
Tensor nanmax(const Tensor& x, const ReduceOptions& options = {});
/// As `min`, without the NaNs; NaN if there is nothing else.
Tensor nanmin(const Tensor& x, const ReduceOptions& options = {});

// Sums.

/// The sum of products over a's last axis and b's last but one, or its only one, with no conjugate.
/// An operand without axes multiplies the other. Throws `ValueError` if those axes differ in size.
Tensor dot(const Tensor& a, const Tensor& b);

/// Options of `average`.
struct AverageOptions {
  Axes axis{};
  /// Of x's shape, or of its sizes along `axis`.
  std::optional<Tensor> weights{};
  bool keepdims = false;
};

/// The weighted mean. Throws `ValueError` for weights of another shape, or that sum to 0, which a
/// GPU reports at the next read.
Tensor average(const Tensor& x, const AverageOptions& options = {});

/// The axis of `logcumsumexp`, which may be left out for a vector.
struct LogCumSumOptions {
  std::optional<int> axis{};
};

/// log(cumulative_sum(exp(x))), without overflow or underflow. Throws `ValueError` if the axis is
/// needed and missing, and `TypeError` for complex numbers.
Tensor logcumsumexp(const Tensor& x, LogCumSumOptions options = {});

/// How much of a convolution to keep: `"full"`, `"same"` for the length of the longer vector, or
/// `"valid"` for where they overlap whole.
struct ConvolveOptions {
  std::string_view mode = "full";
};

/// The discrete convolution of two vectors. Throws `ValueError` if one is empty or has more axes,
/// or for an unknown mode.
Tensor convolve(const Tensor& a, const Tensor& v, ConvolveOptions options = {});

// Sampled functions.

/// Options of `interp`.
struct InterpOptions {
  /// The values before the first point and after the last; by default those points' own.
  std::optional<Scalar> left{};
  std::optional<Scalar> right{};
  /// Makes the function periodic. The points may then be in any order.
  std::optional<double> period{};
};

/// At each of x, the function that is linear between the points (xp, fp). Throws `ValueError`
/// unless those are vectors of one length above 0, for a period that is 0 or not finite, and if xp
/// decreases or has a NaN, which a GPU reports at the next read.
Tensor interp(const Operand& x, const Tensor& xp, const Tensor& fp,
              const InterpOptions& options = {});

/// Options of `gradient`.
struct GradientOptions {
  /// The distance between samples, by default 1, or their coordinates: one for each of the axes, or
  /// one number for all.
  std::vector<std::variant<double, Tensor>> spacing{};
  Axes axis{};
  /// The order of accuracy at the two ends: 1 or 2.
  int edge_order = 1;
};

/// For each axis, the slope of the samples f by central differences. Throws `ValueError` if the
/// spacing does not fit, or an axis has no more samples than `edge_order`.
std::vector<Tensor> gradient(const Tensor& f, const GradientOptions& options = {});

/// Options of `trapezoid`.
struct TrapezoidOptions {
  /// The coordinates of the samples: a vector along the axis, or one for each sample.
  std::optional<Tensor> x{};
  /// Or else the distance between them.
  double dx = 1;
  int axis = -1;
};

/// The integral of the samples y along an axis, by the trapezoidal rule. Throws `ValueError` if the
/// coordinates do not fit.
Tensor trapezoid(const Tensor& y, const TrapezoidOptions& options = {});

/// Options of `logspace`.
struct LogspaceOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool endpoint = true;
  double base = 10;
};

/// `base` to the power of each number of that `linspace`.
Tensor logspace(double start, double stop, std::int64_t num, const LogspaceOptions& options = {});

// Arranging.

/// A view of x with leading axes of size 1 until it has two.
Tensor atleast_2d(const Tensor& x);
/// The tensors joined along their second axis, or vectors end to end. Throws as `concat` does.
Tensor hstack(const std::vector<Tensor>& arrays);
/// The tensors joined along their first axis, with vectors as rows. Throws as `concat` does.
Tensor vstack(const std::vector<Tensor>& arrays);

/// x with each `kth` element along an axis where `sort` puts it, none larger before it and none
/// smaller after. It takes the time of a sort; `topk` is faster for a few extremes. Throws
/// `ValueError` if there is no such element.
Tensor partition(const Tensor& x, const Dims& kth, LastAxisOptions options = {});

/// For each axis of `shape`, the coordinates of these row-major positions. Throws `TypeError`
/// unless they are integers, and `ValueError` for one out of range, which a GPU reports at the next
/// read.
std::vector<Tensor> unravel_index(const Tensor& indices, const Shape& shape);

/// Options of `triu_indices`.
struct TriangleIndexOptions {
  std::int64_t k = 0;
  /// The number of columns; by default n.
  std::optional<std::int64_t> m{};
  std::optional<Device> device{};
};

/// The rows and the columns of the elements on and above diagonal `k` of a matrix with n rows.
/// Throws `ValueError` for a negative size.
std::vector<Tensor> triu_indices(std::int64_t n, const TriangleIndexOptions& options = {});

}  // namespace plait
#pragma GCC visibility pop
