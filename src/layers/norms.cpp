#include <limits>

#include "layers/parameters.hpp"
#include "nn/running.hpp"
#include "ops/kit/formula.hpp"
#include "plait/autograd.hpp"
#include "plait/layers.hpp"
#include "plait/operators.hpp"

namespace plait::nn {

using detail::fail;
using detail::ParameterMaker;
using detail::Value;

namespace {

/// Applies a norm of the last axis to the last axes, which must have this shape.
template <class Norm>
Tensor over_last_axes(const Tensor& x, const Shape& shape, const char* function, const Norm& norm) {
  const int count = static_cast<int>(shape.size());
  if (count == 0 || x.ndim() < count || detail::sublist(x.shape(), -count) != shape)
    fail<ValueError>(function, "x is ", x.shape(), " but must end in ", shape);
  return count == 1 ? norm(x) : norm(x.flatten(-count)).reshape(x.shape());
}

std::optional<Tensor> as_row(const std::optional<Tensor>& x) {
  return x && x->ndim() != 1 ? x->flatten() : x;
}

}  // namespace

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : normalized_shape_(normalized_shape), eps_(options.eps) {
  const ParameterMaker make(options, "LayerNorm");
  if (options.elementwise_affine) weight = make.constant(normalized_shape, 1);
  if (options.elementwise_affine && options.bias) bias = make.constant(normalized_shape, 0);
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  return over_last_axes(x, normalized_shape_, "LayerNorm", [&](const Tensor& rows) {
    return layer_norm(rows, as_row(weight), as_row(bias), {eps_});
  });
}

void LayerNorm::visit(const Visitor& v) {
  v("weight", weight);
  v("bias", bias);
  v("normalized_shape", normalized_shape_);
  v("eps", eps_);
}

RMSNorm::RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options)
    : normalized_shape_(normalized_shape), eps_(options.eps) {
  const ParameterMaker make(options, "RMSNorm");
  if (options.elementwise_affine) weight = make.constant(normalized_shape, 1);
}

Tensor RMSNorm::operator()(const Tensor& x) const {
  const double eps = eps_.value_or(x.dtype() == float64 ? std::numeric_limits<double>::epsilon()
                                                        : std::numeric_limits<float>::epsilon());
  return over_last_axes(x, normalized_shape_, "RMSNorm",
                        [&](const Tensor& rows) { return rms_norm(rows, as_row(weight), {eps}); });
}

void RMSNorm::visit(const Visitor& v) {
  v("weight", weight);
  v("normalized_shape", normalized_shape_);
  v("eps", eps_);
}

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
                     const GroupNormOptions& options)
    : num_groups_(num_groups), eps_(options.eps) {
  if (num_groups < 1 || num_channels % num_groups != 0) {
    fail<ValueError>("GroupNorm", num_groups, " groups do not divide the ", num_channels,
                     " channels");
  }
  const ParameterMaker make(options, "GroupNorm");
  if (!options.affine) return;
  weight = make.constant({num_channels}, 1);
  bias = make.constant({num_channels}, 0);
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  return group_norm(x, num_groups_, weight, bias, {eps_});
}

void GroupNorm::visit(const Visitor& v) {
  v("weight", weight);
  v("bias", bias);
  v("num_groups", num_groups_);
  v("eps", eps_);
}

BatchNorm::BatchNorm(std::int64_t num_features, const BatchNormLayerOptions& options)
    : eps_(options.eps), momentum_(options.momentum) {
  detail::require_at_least(num_features, 0, "num_features", "BatchNorm");
  const ParameterMaker make(options, "BatchNorm");
  if (options.affine) {
    weight = make.constant({num_features}, 1);
    bias = make.constant({num_features}, 0);
  }
  if (!options.track_running_stats) return;
  const TensorOptions wide{detail::compute_type(options.dtype.value_or(float32)), options.device};
  running_mean = zeros({num_features}, wide);
  running_var = ones({num_features}, wide);
  num_batches_tracked = zeros({}, {int64, options.device});
}

Tensor BatchNorm::operator()(const Tensor& x) const {
  static const detail::Formula averaged("BatchNorm", [](Value old, Value recent, Value count) {
    return cast(widen(old) + (recent - widen(old)) / convert(count, recent.dtype()), old.dtype());
  });
  if (!running_mean) return batch_norm(x, {}, running_var, weight, bias, {true, 0, eps_});
  if (!training()) return batch_norm(x, running_mean, running_var, weight, bias, {false, 0, eps_});
  if (momentum_) {
    Tensor y = batch_norm(x, running_mean, running_var, weight, bias, {true, *momentum_, eps_});
    if (num_batches_tracked && detail::updates_running({*num_batches_tracked}))
      *num_batches_tracked += 1;
    return y;
  }
  if (!running_var || !num_batches_tracked)
    fail<ValueError>("BatchNorm", "an average needs running_var and num_batches_tracked");
  if (!detail::updates_running({*running_mean, *running_var, *num_batches_tracked}))
    return batch_norm(x, {}, {}, weight, bias, {true, 0, eps_});
  // The count is on the device, so the batch's own statistics are taken and averaged in there.
  const DType wide = detail::compute_type(running_mean->dtype());
  const Tensor mean = running_mean->detach().astype(wide);
  const Tensor variance = running_var->detach().astype(wide);
  Tensor y = batch_norm(x, mean, variance, weight, bias, {true, 1, eps_});
  *num_batches_tracked += 1;
  for (const auto& [running, recent] :
       {std::pair(running_mean->detach(), mean), {running_var->detach(), variance}}) {
    averaged.bind(running, recent, *num_batches_tracked).run_into({&running, 1});
  }
  return y;
}

void BatchNorm::visit(const Visitor& v) {
  v("weight", weight);
  v("bias", bias);
  v("running_mean", running_mean, Role::statistic);
  v("running_var", running_var, Role::statistic);
  v("num_batches_tracked", num_batches_tracked, Role::buffer);
  v("eps", eps_);
  v("momentum", momentum_);
}

}  // namespace plait::nn
