// The norms of x [batch, channels, ...], whose parameters belong to channels. Each finds statistics
// of rows, and then rescales the rows that the pixels of one sample's channel make.

#include "nn/channel_norm_gradient.hpp"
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
using detail::NormOperands;
using detail::or_else;
using detail::Value;
using detail::Values;

namespace {

/// With fewer pixels than this, a channel's row in one sample is too short to be worth a kernel's
/// time.
constexpr std::int64_t least_pixels = 32;

/// Checks the arguments that the norms share, and gives x as [batch, channels, pixels].
NormOperands by_channel(const Tensor& x, const std::optional<Tensor>& weight,
                        const std::optional<Tensor>& bias, double eps, const char* function) {
  if (x.ndim() < 2) {
    fail<ValueError>(function, "x is ", x.shape(), " but must be [batch, channels, ...]");
  }
  detail::check_norm(x, weight, bias, x.shape(1), eps, function);
  const auto as_column = [](const std::optional<Tensor>& given) {
    return given ? std::optional(expand_dims(*given, -1)) : std::nullopt;
  };
  return {x.reshape({x.shape(0), x.shape(1), detail::element_count(detail::sublist(x.shape(), 2))}),
          as_column(weight), as_column(bias), eps};
}

/// Makes the axis of channels two, of which the first counts groups.
NormOperands in_groups(NormOperands operands, std::int64_t groups) {
  auto& [x, weight, bias, eps] = operands;
  const std::int64_t members = x.shape(1) / groups;
  x = x.reshape({x.shape(0), groups, members, x.shape(2)});
  if (weight) weight = weight->reshape({groups, members, 1});
  if (bias) bias = bias->reshape({groups, members, 1});
  return operands;
}

const Tensor* address_of(const std::optional<Tensor>& x) { return x ? &*x : nullptr; }

Values row_moments(Value x, Value width, Value eps) {
  const Frame frame = Frame::of_row(widen(x), width, eps);
  const auto [mean, variance] = mean_and_variance(frame.of_element(widen(x)), width);
  return {mean, variance, frame.unit, frame.pivot};
}

Value rescaled(Value framed, Value mean, Value scale, Value bias, DType dtype) {
  return cast(affine(framed - mean, scale, bias), dtype);
}

/// Normalizes x [..., channels, pixels] with moments that broadcast to [..., channels, 1].
Tensor rescale(const NormOperands& operands, const Moments& moments) {
  static const Formula scale_of(
      "norm", [](Value variance, Value unit, Value weight, Value eps, Value like) {
        const Value wide = convert(variance, detail::compute_type(like.dtype()));
        return affine(inverse_deviation(wide, unit, eps), weight, 0);
      });
  static const Formula by_elements("norm", [](Value element, Value unit, Value pivot, Value mean,
                                              Value scale, Value bias) {
    const Value framed =
        unit.is_weak() ? widen(element) : mul_add(widen(element), unit, Frame{unit, pivot}.shift());
    return rescaled(framed, mean, scale, bias, element.dtype());
  });
  static const Formula by_rows(
      "norm", [](Value element, Value unit, Value pivot, Value mean, Value scale, Value bias) {
        const Value framed =
            unit.is_weak() ? widen(element) : Frame{unit, pivot}.of_element(widen(element));
        return rescaled(framed, spread(mean), spread(scale), spread(bias), element.dtype());
      });
  const auto& [x, weight, bias, eps] = operands;
  const auto& [mean, variance, unit, pivot] = moments;
  const Tensor scale = scale_of(variance, or_else(unit, 1), or_else(weight, 1), eps, x.dtype());
  const bool is_short = x.shape(-1) < least_pixels;
  const detail::MapCall call =
      (is_short ? by_elements : by_rows)
          .bind(x, or_else(unit, 1), or_else(pivot, 0), mean, scale, or_else(bias, 0));
  if (is_short) return call.run();
  // As a row map, its gradient takes one pass instead of one for each operand.
  return map_rows(
      call, {.per_row = {address_of(unit), address_of(pivot), &mean, &scale, address_of(bias)}})[0];
}

/// Normalizes each row of x [..., channels, pixels] with its own moments, which it also gives.
std::pair<Tensor, Moments> standardize(const NormOperands& operands) {
  static const Formula formula("norm", [](Value element, Value weight, Value bias, Value width,
                                          Value eps) {
    Values results = row_moments(element, width, eps);
    const Frame frame{results[2], results[3]};
    const Value scale = affine(inverse_deviation(results[1], frame.unit, eps), widen(weight), 0);
    results.push_back(rescaled(frame.of_element(widen(element)), spread(results[0]), spread(scale),
                               spread(bias), element.dtype()));
    return results;
  });
  const auto& [x, weight, bias, eps] = operands;
  const Tensors results =
      map_rows(formula.bind(x, or_else(weight, 1), or_else(bias, 0), x.shape(-1), eps),
               {.per_row = {address_of(weight), address_of(bias)}});
  return {results.back(), Moments::from(results)};
}

/// Of each row along the last axis.
Moments moments_of_rows(const Tensor& x, double eps) {
  static const Formula formula("norm", row_moments);
  return Moments::from(map_rows(formula.bind(x, x.shape(-1), eps)));
}

/// Of x [batch, groups, members, pixels], as [batch, groups, 1, 1].
Moments moments_of_groups(const Tensor& x, double eps) {
  return moments_of_rows(x.reshape({x.shape(0), x.shape(1), 1, x.shape(2) * x.shape(3)}), eps);
}

/// The moments of the whole batch, from those of its samples.
Moments pooled(const Moments& samples, double epsilon) {
  static const Formula formula("batch_norm", [](Value mean, Value variance, Value unit, Value pivot,
                                                Value width, Value eps) {
    const Frame whole = Frame::of_row(pivot, width, eps, row_max(where(variance > 0, 1 / unit, 0)));
    const Value ratio = spread(whole.unit) / unit;
    const auto [centre, between] = mean_and_variance(whole.of_element(pivot) + mean * ratio, width);
    // Only a constant sample has a large ratio, whose square must not overflow.
    const Value within = row_sum(variance * minimum(ratio * ratio, 0x1p60)) / width;
    return Values{centre, between + within, whole.unit, whole.pivot};
  });
  // Each channel's samples make a row.
  const std::array rows{transpose(samples.mean, 0, 2), transpose(samples.variance, 0, 2),
                        transpose(*samples.unit, 0, 2), transpose(*samples.pivot, 0, 2)};
  return Moments::from(
      map_rows(formula.bind(rows[0], rows[1], rows[2], rows[3], samples.mean.shape(0), epsilon)));
}

/// Of x [batch, channels, pixels], as [1, channels, 1].
Moments moments_of_batch(const Tensor& x, double eps) {
  const std::int64_t count = x.shape(0) * x.shape(2);
  return x.shape(2) < least_pixels || count == 0
             ? moments_of_rows(transpose(x, 0, 1).reshape({1, x.shape(1), count}), eps)
             : pooled(moments_of_rows(x, eps), eps);
}

/// Normalizes x with the moments that `find` takes from it, which it also gives.
std::pair<Tensor, Moments> by_own_moments(const NormOperands& operands, detail::FindMoments find) {
  const Tensor& x = operands.x;
  if (x.shape(-1) >= least_pixels && x.size() > 0 && detail::is_tracked({&x}))
    return rescale_by_own_moments(operands, find, rescale);
  const Moments moments = find(x, operands.eps);
  return {rescale(operands, moments), moments};
}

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
  const NormOperands operands = by_channel(x, weight, bias, options.eps, function);
  const std::int64_t channels = x.shape(1);
  if (num_groups < 1 || channels % num_groups != 0) {
    fail<ValueError>(function, num_groups, " groups do not divide the ", channels, " channels");
  }
  // The groups stay an axis, so that their moments broadcast to their channels without copies.
  return by_own_moments(in_groups(operands, num_groups), moments_of_groups)
      .first.reshape(x.shape());
}

Tensor instance_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                     const std::optional<Tensor>& running_var, const std::optional<Tensor>& weight,
                     const std::optional<Tensor>& bias, InstanceNormOptions options) {
  constexpr const char* function = "instance_norm";
  const NormOperands operands = by_channel(x, weight, bias, options.eps, function);
  const Running running(running_mean, running_var, x, function);
  if (!options.use_input_stats) return rescale(operands, running.moments()).reshape(x.shape());
  const auto [normed, moments] = standardize(operands);
  running.update(moments, operands.x.shape(2), options.momentum);
  return normed.reshape(x.shape());
}

Tensor batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                  const std::optional<Tensor>& running_var, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, BatchNormOptions options) {
  constexpr const char* function = "batch_norm";
  const NormOperands operands = by_channel(x, weight, bias, options.eps, function);
  const Running running(running_mean, running_var, x, function);
  const Tensor& rows = operands.x;
  if (!options.training) return rescale(operands, running.moments()).reshape(x.shape());
  const std::int64_t count = rows.shape(0) * rows.shape(2);
  if (!detail::suits_channel_sums(rows, options.eps)) {
    const auto [normed, moments] = by_own_moments(operands, moments_of_batch);
    running.update(moments, count, options.momentum);
    return normed.reshape(x.shape());
  }
  const Moments moments = detail::moments_by_channel_sums(rows);
  running.update(moments, count, options.momentum);
  const auto composition = [eps = options.eps](const Tensors& inputs) {
    const NormOperands again = by_channel(inputs[0], inputs[1], inputs[2], eps, function);
    return Tensors{rescale(again, moments_of_batch(again.x, eps))};
  };
  return detail::rescale_by_channel_sums(rows, moments, weight, bias, options.eps, composition)
      .reshape(x.shape());
}

}  // namespace plait::nn
