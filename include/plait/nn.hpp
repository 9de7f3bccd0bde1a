#pragma once

#include <string_view>

#include "plait/attention.hpp"
#include "plait/convolution.hpp"
#include "plait/losses.hpp"
#include "plait/normalization.hpp"
#include "plait/packed.hpp"
#include "plait/pooling.hpp"
#include "plait/random.hpp"
#include "plait/resampling.hpp"
#include "plait/sparse24.hpp"

// The functions of neural networks. Floats narrower than 32 bits are computed in `float32`. Those
// with parameters return x's dtype whatever the parameters' is, and throw `TypeError` unless x is
// floating.
#pragma GCC visibility push(default)
namespace plait {
namespace nn {

/// max(x, 0), with gradient 0 at 0.
Tensor relu(const Tensor& x);
/// 1 / (1 + exp(-x)).
Tensor sigmoid(const Tensor& x);
/// x * sigmoid(x).
Tensor silu(const Tensor& x);
/// log(sigmoid(x)), without underflow.
Tensor log_sigmoid(const Tensor& x);
/// x * clip(x + 3, 0, 6) / 6.
Tensor hardswish(const Tensor& x);
/// x * tanh(softplus(x)).
Tensor mish(const Tensor& x);

/// Options of `gelu`.
struct GeluOptions {
  /// Use the formula with tanh in place of the one with erf.
  bool approximate = false;
};

/// x times the standard normal distribution function of x.
Tensor gelu(const Tensor& x, GeluOptions options = {});

/// Options of `elu`.
struct EluOptions {
  double alpha = 1;
};

/// x where it is positive, and elsewhere alpha * (exp(x) - 1). Throws `TypeError` unless x is
/// floating.
Tensor elu(const Tensor& x, EluOptions options = {});

/// Options of `leaky_relu`.
struct LeakyReluOptions {
  double negative_slope = 0.01;
};

/// x where it is positive, and elsewhere negative_slope * x. Throws `TypeError` unless x is
/// floating.
Tensor leaky_relu(const Tensor& x, LeakyReluOptions options = {});

/// Options of `softplus`.
struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;
};

/// log(1 + exp(beta * x)) / beta, or x itself where beta * x is above `threshold`. Throws
/// `TypeError` unless x is floating, and `ValueError` if `beta` is 0 or not finite.
Tensor softplus(const Tensor& x, SoftplusOptions options = {});

/// Options of `gated`.
struct GatedOptions {
  /// `"relu"`, `"sigmoid"`, `"tanh"`, `"silu"`, `"gelu"` or `"gelu_tanh"`.
  std::string_view activation = "silu";
};

/// activation(gate) * up, with broadcasting. Throws `TypeError` unless both are floating, and
/// `ValueError` for an unknown activation.
Tensor gated(const Tensor& gate, const Tensor& up, GatedOptions options = {});

/// Options of `clamped_swiglu` and its interleaved form.
struct ClampedSwigluOptions {
  double alpha = 1.702;
  double limit = 7;
};

/// g * sigmoid(alpha * g) * (u + 1), where g = min(gate, limit) and u = clip(up, -limit, limit).
/// Throws `TypeError` unless both are floating, and `ValueError` for a negative limit.
Tensor clamped_swiglu(const Tensor& gate, const Tensor& up, ClampedSwigluOptions options = {});
/// `clamped_swiglu` of x [..., n, 2], gate first, as [..., n]. Throws as that does, and
/// `ValueError` unless the last axis has 2 entries.
Tensor clamped_swiglu_interleaved(const Tensor& x, ClampedSwigluOptions options = {});

/// Options of `dropout`.
struct DropoutOptions {
  bool training = true;
  /// By default, that of x's device.
  std::optional<random::Generator> generator{};
};

/// Multiplies each element by 0 with probability `p`, and otherwise by 1 / (1 - p). Unless
/// `training`, or if `p` is 0, returns x itself and draws nothing. Throws `TypeError` unless x is
/// floating, and `ValueError` unless `p` is from 0 to 1.
Tensor dropout(const Tensor& x, double p, const DropoutOptions& options = {});

/// Options of `rope`.
struct RopeOptions {
  /// Without `frequencies`, pair i has the frequency base^(-2i / head size).
  double base = 10000;
  /// Pair neighbouring channels, not the two halves of those that rotate.
  bool interleaved = false;
  /// One for each pair. Channels past twice their number stay as they are.
  std::optional<Tensor> frequencies{};
  /// Multiplies the cosines and sines.
  double scale = 1;
};

/// Rotates pairs of channels by position * frequency, which is computed in `float64`. x is [batch,
/// heads, length, head size] with positions [length] or [batch, length], or [tokens, heads, head
/// size] with positions [tokens]. Throws `ValueError` for other shapes, for channels that do not
/// make the pairs, or for a base that is not positive, and `TypeError` unless x is floating and the
/// positions and frequencies are real.
Tensor rope(const Tensor& x, const Tensor& positions, const RopeOptions& options = {});

/// Options of `one_hot`.
struct OneHotOptions {
  /// -1 stands for one more than the largest id, which is read on the host.
  std::int64_t num_classes = -1;
  DType dtype = int64;
};

/// [..., num_classes], with 1 at each id and 0 elsewhere. Negative ids count from the end. Throws
/// as `take` does, and `ValueError` if `num_classes` is below -1 or there are no ids to infer it.
Tensor one_hot(const Tensor& ids, OneHotOptions options = {});

/// Options of `embedding`.
struct EmbeddingOptions {
  /// A floating dtype. By default that of a dense tensor, and otherwise `float32`.
  std::optional<DType> dtype{};
};

/// The rows `ids` of the matrix `table`. Of a block tensor or a `PackedWeight`, only those are
/// decoded. Throws as `take` does, and `TypeError` for a `dtype` that is not floating.
Tensor embedding(const Tensor& ids, const Tensor& table, const EmbeddingOptions& options = {});
/// As above.
Tensor embedding(const Tensor& ids, const PackedWeight& table,
                 const EmbeddingOptions& options = {});

/// Options of `linear`.
struct LinearOptions {
  /// `"relu"`, `"sigmoid"`, `"tanh"`, `"silu"`, `"gelu"` or `"gelu_tanh"`.
  std::optional<std::string_view> activation{};
  std::optional<Tensor> residual{};
};

/// activation(x · weightᵀ + bias) + residual as one kernel, with `weight` [out, in]: dense, 2:4,
/// a block tensor or, much faster than that, its `PackedWeight`. With blocks, x may be rounded to
/// `int8` or `bfloat16`, which adds at most 1% of the result's norm. A dense weight of x's dtype or
/// a narrower one is read in place. The residual broadcasts to the result. Throws `ValueError` for
/// an unknown activation or shapes that do not fit.
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const LinearOptions& options = {});
/// As above. Throws `TypeError` if x is `float64`.
Tensor linear(const Tensor& x, const sparse::Sparse24& weight,
              const std::optional<Tensor>& bias = {}, const LinearOptions& options = {});
/// As the first.
Tensor linear(const Tensor& x, const PackedWeight& weight, const std::optional<Tensor>& bias = {},
              const LinearOptions& options = {});

/// Options of `expert_linear`.
struct ExpertLinearOptions {
  /// As `linear` takes it.
  std::optional<std::string_view> activation{};
};

/// For a mixture of experts: row (t, j) of the result [tokens, k, out] is `linear` of x[t], or of
/// x[t, j], with weight[ids[t, j]] and bias[ids[t, j]]. The weight is [experts, out, in], and is
/// read in place as in `linear`. Negative ids count from the end. Throws as `take` does, and
/// `ValueError` for an unknown activation or shapes that do not fit.
Tensor expert_linear(const Tensor& x, const Tensor& weight, const Tensor& ids,
                     const std::optional<Tensor>& bias = {},
                     const ExpertLinearOptions& options = {});
/// As above.
Tensor expert_linear(const Tensor& x, const PackedWeight& weight, const Tensor& ids,
                     const std::optional<Tensor>& bias = {},
                     const ExpertLinearOptions& options = {});

}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
