#pragma once

#include <string_view>

#include "plait/random.hpp"

// Each fill writes to x without recording, and returns it. A weight is [out, in, taps...], whose
// *fan-in* is in · taps and *fan-out* out · taps. Random fills throw `TypeError` unless x is
// floating, and those that need a fan throw `ValueError` if it has fewer than two axes.
#pragma GCC visibility push(default)
namespace plait {
namespace nn {
namespace init {

/// Fills x with one value.
Tensor constant(const Tensor& x, const Scalar& value);
/// Fills x with 0.
Tensor zeros(const Tensor& x);
/// Fills x with 1.
Tensor ones(const Tensor& x);

/// Options of `uniform`.
struct UniformOptions {
  double a = 0;
  double b = 1;
  std::optional<random::Generator> generator{};
};

/// Fills x with uniform numbers from `a` to `b`.
Tensor uniform(const Tensor& x, const UniformOptions& options = {});

/// Options of `normal`.
struct NormalOptions {
  double mean = 0;
  double std = 1;
  std::optional<random::Generator> generator{};
};

/// Fills x with normal numbers.
Tensor normal(const Tensor& x, const NormalOptions& options = {});

/// Options of `trunc_normal`.
struct TruncNormalOptions {
  double mean = 0;
  double std = 1;
  double a = -2;
  double b = 2;
  std::optional<random::Generator> generator{};
};

/// Fills x with those normal numbers that lie from `a` to `b`, which are values and not multiples
/// of `std`. Throws `ValueError` unless `std` is positive and that range comes within 4 of them of
/// the mean.
Tensor trunc_normal(const Tensor& x, const TruncNormalOptions& options = {});

/// The factor for a weight's deviation that suits `"linear"`, `"sigmoid"`, `"tanh"`, `"relu"`,
/// `"selu"`, or `"leaky_relu"` with the slope `param`. Throws `ValueError` for another name.
double calculate_gain(std::string_view nonlinearity, double param = 0.01);

/// Options of the fills that only take a factor.
struct GainOptions {
  double gain = 1;
  std::optional<random::Generator> generator{};
};

/// Glorot's uniform numbers, of deviation gain · sqrt(2 / (fan-in + fan-out)).
Tensor xavier_uniform(const Tensor& x, const GainOptions& options = {});
/// Glorot's normal numbers, of deviation gain · sqrt(2 / (fan-in + fan-out)).
Tensor xavier_normal(const Tensor& x, const GainOptions& options = {});
/// Fills x, as a matrix [out, in · taps], with random orthonormal rows or columns times `gain`.
Tensor orthogonal(const Tensor& x, const GainOptions& options = {});

/// Options of `kaiming_uniform` and `kaiming_normal`.
struct KaimingOptions {
  /// The slope of `"leaky_relu"`.
  double a = 0;
  /// `"fan_in"` or `"fan_out"`.
  std::string_view mode = "fan_in";
  std::string_view nonlinearity = "leaky_relu";
  std::optional<random::Generator> generator{};
};

/// He's uniform numbers, of deviation gain / sqrt(fan). Throws `ValueError` for an unknown mode.
Tensor kaiming_uniform(const Tensor& x, const KaimingOptions& options = {});
/// He's normal numbers, of deviation gain / sqrt(fan). Throws `ValueError` for an unknown mode.
Tensor kaiming_normal(const Tensor& x, const KaimingOptions& options = {});

}  // namespace init
}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
