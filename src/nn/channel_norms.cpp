// The norms of x [batch, channels, ...], whose parameters belong to channels. Each finds statistics
// of rows, and then rescales the rows that the pixels of one sample's channel make.

#include "nn/norms.hpp"
#include "nn/running.hpp"
#include "nn/summed_batch_norm.hpp"
#include "plait/manipulation.hpp"
#include "plait/normalization.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"

namespace plait::nn {

using detail::fail;
using detail::Formula;
using detail::Frame;
using detail::map_rows;
using detail::Moments;
using detail::or_else;
using detail::Value;
using detail::Values;

namespace {

/// With fewer pixels than this, a channel's row in one sample is too short to be worth a kernel's
/// time.
constexpr std::int64_t least_pixels = 32;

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

  /// Makes the axis of channels two, of which the first counts groups.
  void split_channels(std::int64_t groups) {
    const std::int64_t members = rows_.shape(1) / groups;
    rows_ = rows_.reshape({rows_.shape(0), groups, members, rows_.shape(2)});
    if (weight_) weight_ = weight_->reshape({groups, members, 1});
    if (bias_) bias_ = bias_->reshape({groups, members, 1});
  }

  /// Normalizes x [..., channels, pixels] with moments that broadcast to [..., channels, 1].
  Tensor rescale(const Tensor& x, const Moments& moments) const {
    static const Formula scale_of(
        "norm", [](Value variance, Value unit, Value weight, Value eps, Value like) {
          const Value wide = convert(variance, detail::compute_type(like.dtype()));
          return affine(inverse_deviation(wide, unit, eps), weight, 0);
        });
    static const Formula by_elements(
        "norm", [](Value element, Value unit, Value pivot, Value mean, Value scale, Value bias) {
          const Value framed = unit.is_weak()
                                   ? widen(element)
                                   : mul_add(widen(element), unit, Frame{unit, pivot}.shift());
          return rescaled(framed, mean, scale, bias, element.dtype());
        });
    static const Formula by_rows(
        "norm", [](Value element, Value unit, Value pivot, Value mean, Value scale, Value bias) {
          const Value framed =
              unit.is_weak() ? widen(element) : Frame{unit, pivot}.of_element(widen(element));
          return rescaled(framed, spread(mean), spread(scale), spread(bias), element.dtype());
        });
    const auto& [mean, variance, unit, pivot] = moments;
    const Tensor scale = scale_of(variance, or_else(unit, 1), or_else(weight_, 1), eps_, x.dtype());
    const bool is_short = x.shape(-1) < least_pixels;
    const detail::MapCall call =
        (is_short ? by_elements : by_rows)
            .bind(x, or_else(unit, 1), or_else(pivot, 0), mean, scale, or_else(bias_, 0));
    if (is_short) return call.run();
    // As a row map, its gradient takes one pass instead of one for each operand.
    return map_rows(call, {.per_row = {address_of(unit), address_of(pivot), &mean, &scale,
                                       address_of(bias_)}})[0];
  }

  /// Normalizes each row of x [..., channels, pixels] with its own moments, which it also gives.
  std::pair<Tensor, Moments> standardize(const Tensor& x) const {
    static const Formula formula("norm", [](Value element, Value weight, Value bias, Value width,
                                            Value eps) {
      Values results = row_moments(element, width, eps);
      const Frame frame{results[2], results[3]};
      const Value scale = affine(inverse_deviation(results[1], frame.unit, eps), widen(weight), 0);
      results.push_back(rescaled(frame.of_element(widen(element)), spread(results[0]),
                                 spread(scale), spread(bias), element.dtype()));
      return results;
    });
    const Tensors results =
        map_rows(formula.bind(x, or_else(weight_, 1), or_else(bias_, 0), x.shape(-1), eps_),
                 {.per_row = {address_of(weight_), address_of(bias_)}});
    return {results.back(), Moments::from(results)};
  }

  /// Of each row along the last axis.
  Moments moments_of(const Tensor& x) const {
    static const Formula formula("norm", row_moments);
    return Moments::from(map_rows(formula.bind(x, x.shape(-1), eps_)));
  }

  /// Of the whole batch, as [1, channels, 1].
  Moments batch_moments() const {
    const std::int64_t count = rows_.shape(0) * rows_.shape(2);
    return rows_.shape(2) < least_pixels || count == 0
               ? moments_of(transpose(rows_, 0, 1).reshape({1, rows_.shape(1), count}))
               : pooled(moments_of(rows_));
  }

 private:
  /// The moments of the whole batch, from those of its samples.
  Moments pooled(const Moments& samples) const {
    static const Formula formula("batch_norm", [](Value mean, Value variance, Value unit,
                                                  Value pivot, Value width, Value eps) {
      const Frame whole =
          Frame::of_row(pivot, width, eps, row_max(where(variance > 0, 1 / unit, 0)));
      const Value ratio = spread(whole.unit) / unit;
      const auto [centre, between] =
          mean_and_variance(whole.of_element(pivot) + mean * ratio, width);
      // Only a constant sample has a large ratio, whose square must not overflow.
      const Value within = row_sum(variance * minimum(ratio * ratio, 0x1p60)) / width;
      return Values{centre, between + within, whole.unit, whole.pivot};
    });
    // Each channel's samples make a row.
    const std::array rows{transpose(samples.mean, 0, 2), transpose(samples.variance, 0, 2),
                          transpose(*samples.unit, 0, 2), transpose(*samples.pivot, 0, 2)};
    return Moments::from(
        map_rows(formula.bind(rows[0], rows[1], rows[2], rows[3], samples.mean.shape(0), eps_)));
  }

  static const Tensor* address_of(const std::optional<Tensor>& x) { return x ? &*x : nullptr; }

  static Values row_moments(Value x, Value width, Value eps) {
    const Frame frame = Frame::of_row(widen(x), width, eps);
    const auto [mean, variance] = mean_and_variance(frame.of_element(widen(x)), width);
    return {mean, variance, frame.unit, frame.pivot};
  }

  static Value rescaled(Value framed, Value mean, Value scale, Value bias, DType dtype) {
    return cast(affine(framed - mean, scale, bias), dtype);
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
    static const Formula unframed(
        "norm", [](Value mean, Value variance, Value unit, Value pivot, Value samples) {
          // Dividing first keeps the sum over the samples from overflowing.
          return Values{(pivot + mean / unit) / samples, variance / samples / unit / unit};
        });
    if (count == 1) {
      fail<ValueError>(function_, "a variance needs more than one element in each channel");
    }
    if (!mean_ || !variance_ || count == 0 || seen.mean.size() == 0) return;
    if (!detail::updates_running({*mean_, *variance_})) return;
    const auto move = [&](const Tensor& running, const Tensor& recent, double factor) {
      const Tensor old = running.detach();
      const Tensor average = sum(recent, {.axis = {0, 2}});
      moved.bind(old, average, 1 - momentum, momentum * factor).run_into({&old, 1});
    };
    const Tensors shares = unframed
                               .bind(seen.mean.detach(), seen.variance.detach(), *seen.unit,
                                     *seen.pivot, seen.mean.shape(0))
                               .run_all();
    move(*mean_, shares[0], 1);
    move(*variance_, shares[1], static_cast<double>(count) / static_cast<double>(count - 1));
  }

 private:
  std::optional<Tensor> mean_;
  std::optional<Tensor> variance_;
  const char* function_;
};

}  // namespace

Tensor group_norm(const Tensor& x, std::int64_t num_groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, NormOptions options) {
  constexpr const char* function = "group_norm";
  ChannelNorm norm(x, weight, bias, options.eps, function);
  const std::int64_t batch = x.shape(0);
  const std::int64_t channels = x.shape(1);
  if (num_groups < 1 || channels % num_groups != 0) {
    fail<ValueError>(function, num_groups, " groups do not divide the ", channels, " channels");
  }
  const std::int64_t members = channels / num_groups;
  Moments moments =
      norm.moments_of(norm.rows().reshape({batch, num_groups, members * norm.rows().shape(2)}));
  // The groups stay an axis, so that their moments broadcast to their channels without copies.
  for (Tensor* each : {&moments.mean, &moments.variance, &*moments.unit, &*moments.pivot})
    *each = expand_dims(*each, -1);
  norm.split_channels(num_groups);
  return norm.rescale(norm.rows(), moments).reshape(x.shape());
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
  const bool is_summed = detail::suits_channel_sums(rows, options.eps);
  const Moments moments = is_summed ? detail::moments_by_channel_sums(rows) : norm.batch_moments();
  running.update(moments, count, options.momentum);
  if (!is_summed) return norm.rescale(rows, moments).reshape(x.shape());
  const auto composition = [eps = options.eps](const Tensors& inputs) {
    const ChannelNorm again(inputs[0], inputs[1], inputs[2], eps, function);
    return Tensors{again.rescale(again.rows(), again.batch_moments())};
  };
  return detail::rescale_by_channel_sums(rows, moments, weight, bias, options.eps, composition)
      .reshape(x.shape());
}

}  // namespace plait::nn
