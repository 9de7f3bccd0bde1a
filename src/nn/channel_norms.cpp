// The norms of x [batch, channels, ...], whose parameters belong to channels. Each finds statistics
// of rows, and then rescales the rows that the pixels of one sample's channel make.

#include "nn/norms.hpp"
#include "plait/manipulation.hpp"
#include "plait/normalization.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"

namespace plait::nn {

using detail::fail;
using detail::Formula;
using detail::map_rows;
using detail::or_else;
using detail::Value;
using detail::Values;

namespace {

/// With fewer pixels than this, a channel's row in one sample is too short to be worth a kernel's
/// time.
constexpr std::int64_t least_pixels = 32;

struct Moments {
  Tensor mean;
  /// Divided by the count, not by one less.
  Tensor variance;
};

/// The arguments that the norms share, once checked.
class ChannelNorm {
 public:
  ChannelNorm(const Tensor& x, const std::optional<Tensor>& weight,
              const std::optional<Tensor>& bias, double eps, const char* function)
      : eps_(eps) {
    if (x.ndim() < 2) {
      fail<ValueError>(function, "x is ", x.shape(), " but must be [batch, channels, ...]");
    }
    detail::check_norm(x, weight, bias, x.shape(1), eps, function);
    rows_ =
        x.reshape({x.shape(0), x.shape(1), detail::element_count(detail::sublist(x.shape(), 2))});
    if (weight) weight_ = expand_dims(*weight, -1);
    if (bias) bias_ = expand_dims(*bias, -1);
  }

  /// x as [batch, channels, pixels].
  const Tensor& rows() const { return rows_; }

  /// Normalizes x [..., channels, pixels] with moments that broadcast to [..., channels, 1].
  Tensor rescale(const Tensor& x, const Moments& moments) const {
    static const Formula scale_of("norm", [](Value variance, Value weight, Value eps, Value like) {
      return affine(rsqrt(convert(variance, detail::compute_type(like.dtype())) + eps), weight, 0);
    });
    static const Formula by_elements("norm", rescaled);
    static const Formula by_rows("norm", [](Value element, Value mean, Value scale, Value bias) {
      return rescaled(element, spread(mean), spread(scale), spread(bias));
    });
    const Tensor scale = scale_of(moments.variance, or_else(weight_, 1), eps_, x.dtype());
    if (x.shape(-1) < least_pixels) return by_elements(x, moments.mean, scale, or_else(bias_, 0));
    // As a row map, its gradient takes one pass instead of one for each operand.
    return map_rows(by_rows.bind(x, moments.mean, scale, or_else(bias_, 0)),
                    {.per_row = {&moments.mean, &scale, bias_ ? &*bias_ : nullptr}})[0];
  }

  /// Normalizes each row of x [..., channels, pixels] with its own moments, which it also gives.
  std::pair<Tensor, Moments> standardize(const Tensor& x) const {
    static const Formula formula(
        "norm", [](Value element, Value weight, Value bias, Value width, Value eps) {
          const Values moments = row_moments(element, width);
          const Value scale = affine(rsqrt(moments[1] + eps), widen(weight), 0);
          return Values{rescaled(element, spread(moments[0]), spread(scale), spread(bias)),
                        moments[0], moments[1]};
        });
    const Tensors results =
        map_rows(formula.bind(x, or_else(weight_, 1), or_else(bias_, 0), x.shape(-1), eps_),
                 {.per_row = {weight_ ? &*weight_ : nullptr, bias_ ? &*bias_ : nullptr}});
    return {results[0], {results[1], results[2]}};
  }

  /// Of each row along the last axis.
  static Moments moments_of(const Tensor& x) {
    static const Formula formula("norm", row_moments);
    const Tensors results = map_rows(formula.bind(x, x.shape(-1)));
    return {results[0], results[1]};
  }

 private:
  static Values row_moments(Value x, Value width) {
    const Value mean = row_sum(x) / width;
    const Value deviation = widen(x) - spread(mean);
    return {mean, row_sum(deviation * deviation) / width};
  }

  static Value rescaled(Value x, Value mean, Value scale, Value bias) {
    return cast(affine(widen(x) - mean, scale, bias), x.dtype());
  }

  Tensor rows_;
  std::optional<Tensor> weight_;
  std::optional<Tensor> bias_;
  double eps_;
};

/// The running statistics of `instance_norm` or `batch_norm`.
class Running {
 public:
  Running(const std::optional<Tensor>& mean, const std::optional<Tensor>& variance, const Tensor& x,
          const char* function)
      : mean_(mean), variance_(variance), function_(function) {
    if (mean.has_value() != variance.has_value()) {
      fail<ValueError>(function, "running_mean and running_var must be given together");
    }
    if (!mean || !variance) return;
    detail::require_floating(*mean, "running_mean", function);
    detail::require_floating(*variance, "running_var", function);
    detail::require_shape(mean, {x.shape(1)}, "running_mean", function);
    detail::require_shape(variance, {x.shape(1)}, "running_var", function);
  }

  Moments moments() const {
    if (!mean_ || !variance_) {
      fail<ValueError>(function_, "running_mean and running_var are needed unless x's own ",
                       "statistics are used");
    }
    return {expand_dims(*mean_, -1), expand_dims(*variance_, -1)};
  }

  /// Moves towards the average of moments [samples, channels, 1], each of `count` elements.
  void update(const Moments& seen, std::int64_t count, double momentum) const {
    static const Formula moved("norm", [](Value old, Value recent, Value kept, Value taken) {
      return cast(widen(old) * kept + recent * taken, old.dtype());
    });
    if (count == 1) {
      fail<ValueError>(function_, "a variance needs more than one element in each channel");
    }
    if (!mean_ || !variance_ || count == 0 || seen.mean.size() == 0) return;
    const auto move = [&](const Tensor& running, const Tensor& recent, double factor) {
      const Tensor old = running.detach();
      const Tensor average = mean(recent.detach(), {.axis = {0, 2}});
      moved.bind(old, average, 1 - momentum, momentum * factor).run_into({&old, 1});
    };
    move(*mean_, seen.mean, 1);
    move(*variance_, seen.variance, static_cast<double>(count) / static_cast<double>(count - 1));
  }

 private:
  std::optional<Tensor> mean_;
  std::optional<Tensor> variance_;
  const char* function_;
};

/// The moments of the whole batch, from those of its samples.
Moments pooled(const Moments& samples) {
  static const Formula mean_square("batch_norm", [](Value variance, Value own, Value centre) {
    return variance + (own - centre) * (own - centre);
  });
  const ReduceOptions over_samples{.axis = 0, .keepdims = true};
  const Tensor centre = mean(samples.mean, over_samples);
  return {centre, mean(mean_square(samples.variance, samples.mean, centre), over_samples)};
}

}  // namespace

Tensor group_norm(const Tensor& x, std::int64_t num_groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, NormOptions options) {
  constexpr const char* function = "group_norm";
  const ChannelNorm norm(x, weight, bias, options.eps, function);
  const std::int64_t batch = x.shape(0);
  const std::int64_t channels = x.shape(1);
  if (num_groups < 1 || channels % num_groups != 0) {
    fail<ValueError>(function, num_groups, " groups do not divide the ", channels, " channels");
  }
  const std::int64_t members = channels / num_groups;
  const auto [mean, variance] = ChannelNorm::moments_of(
      norm.rows().reshape({batch, num_groups, members * norm.rows().shape(2)}));
  const auto of_channels = [&](const Tensor& of_groups) {
    return broadcast_to(of_groups, {batch, num_groups, members}).reshape({batch, channels, 1});
  };
  return norm.rescale(norm.rows(), {of_channels(mean), of_channels(variance)}).reshape(x.shape());
}

Tensor instance_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                     const std::optional<Tensor>& running_var, const std::optional<Tensor>& weight,
                     const std::optional<Tensor>& bias, InstanceNormOptions options) {
  constexpr const char* function = "instance_norm";
  const ChannelNorm norm(x, weight, bias, options.eps, function);
  const Running running(running_mean, running_var, x, function);
  if (!options.use_input_stats) {
    return norm.rescale(norm.rows(), running.moments()).reshape(x.shape());
  }
  const auto [normed, moments] = norm.standardize(norm.rows());
  running.update(moments, norm.rows().shape(2), options.momentum);
  return normed.reshape(x.shape());
}

Tensor batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                  const std::optional<Tensor>& running_var, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, BatchNormOptions options) {
  constexpr const char* function = "batch_norm";
  const ChannelNorm norm(x, weight, bias, options.eps, function);
  const Running running(running_mean, running_var, x, function);
  const Tensor& rows = norm.rows();
  if (!options.training) return norm.rescale(rows, running.moments()).reshape(x.shape());
  const std::int64_t count = rows.shape(0) * rows.shape(2);
  const Moments moments =
      rows.shape(2) < least_pixels || count == 0
          ? ChannelNorm::moments_of(transpose(rows, 0, 1).reshape({1, x.shape(1), count}))
          : pooled(ChannelNorm::moments_of(rows));
  running.update(moments, count, options.momentum);
  return norm.rescale(rows, moments).reshape(x.shape());
}

}  // namespace plait::nn
