#include "core/shape.hpp"
#include "layers/parameters.hpp"
#include "plait/layers.hpp"
#include "plait/manipulation.hpp"
#include "platform/integers.hpp"

namespace plait::nn {

using detail::fail;

namespace {

/// One entry for each axis, from one for all or those.
Dims for_each_axis(const Dims& given, int axes, const char* name, const char* function) {
  if (given.size() != 1 && std::ssize(given) != axes)
    fail<ValueError>(function, "the ", name, ' ', given, " is not for ", axes, " axes");
  for (const std::int64_t size : given) detail::require_at_least(size, 1, name, function);
  return given.size() == 1 ? Dims(axes, given[0]) : given;
}

/// The weight [first, second / groups, taps...] and the bias.
template <class Options>
std::pair<Tensor, std::optional<Tensor>> convolution_parameters(
    std::int64_t first, std::int64_t second, std::int64_t outputs, const Dims& kernel_size,
    int axes, const Options& options, const char* function) {
  detail::require_at_least(std::min(first, second), 0, "the number of channels", function);
  for_each_axis(options.stride, axes, "stride", function);
  for_each_axis(options.dilation, axes, "dilation", function);
  if (options.groups < 1 || first % options.groups != 0 || second % options.groups != 0) {
    fail<ValueError>(function, options.groups, " groups do not divide ", first, " and ", second,
                     " channels");
  }
  const Shape shape = detail::joined({first, second / options.groups},
                                     for_each_axis(kernel_size, axes, "kernel_size", function));
  const std::int64_t fan_in = detail::element_count(detail::sublist(shape, 1));
  const detail::ParameterMaker make(options, function);
  const Tensor weight = make.uniform(shape, fan_in);
  return {weight, options.bias ? std::optional(make.uniform({outputs}, fan_in)) : std::nullopt};
}

/// What `pad` calls a padding mode.
std::string_view pad_mode_for(const std::string& name) {
  if (name == "zeros") return "constant";
  if (name == "reflect") return "reflect";
  if (name == "replicate") return "edge";
  if (name == "circular") return "wrap";
  fail<ValueError>("Conv", "unknown padding_mode \"", name,
                   "\"; there are zeros, reflect, replicate and circular");
}

/// x with the padding that the options ask for, filled in another way than with zeros.
Tensor padded_for(const Tensor& x, const Tensor& weight, int axes, const ConvOptions& options,
                  std::string_view mode) {
  const std::optional<Dims>& counts = options.padding.counts;
  const std::int64_t given = counts ? std::ssize(*counts) : 1;
  if (x.ndim() <= axes) fail<ValueError>("Conv", "x is ", x.shape(), ", for ", axes, " axes");
  if (given != 1 && given != axes && given != 2 * axes)
    fail<ValueError>("Conv", "the padding ", *counts, " is not for ", axes, " axes");
  const Dims stride = for_each_axis(options.stride, axes, "stride", "Conv");
  const Dims dilation = for_each_axis(options.dilation, axes, "dilation", "Conv");
  std::vector<Scalar> widths(2 * (x.ndim() - axes), 0);
  for (int i = 0; i < axes; ++i) {
    const std::int64_t size = x.shape(i - axes);
    const std::int64_t reach = (detail::ceil_div(size, stride[i]) - 1) * stride[i] +
                               (weight.shape(i - axes) - 1) * dilation[i] + 1;
    for (int side = 0; side < 2; ++side) {
      widths.emplace_back(counts ? (*counts)[(2 * i + side) * given / (2 * axes)]
                                 : (std::max<std::int64_t>(reach - size, 0) + side) / 2);
    }
  }
  return pad(x, NestedList({x.ndim(), 2}, std::move(widths)), {.mode = mode});
}

}  // namespace

template <int Space>
Conv<Space>::Conv(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                  const ConvLayerOptions& options)
    : options_{options.stride, options.padding, options.dilation, options.groups},
      padding_mode_(options.padding_mode) {
  pad_mode_for(padding_mode_);
  std::tie(weight, bias) = convolution_parameters(out_channels, in_channels, out_channels,
                                                  kernel_size, Space, options, "Conv");
}

template <int Space>
Tensor Conv<Space>::operator()(const Tensor& x) const {
  const auto convolve = Space == 1 ? conv1d : Space == 2 ? conv2d : conv3d;
  if (padding_mode_ == "zeros") return convolve(x, weight, bias, options_);
  return convolve(padded_for(x, weight, Space, options_, pad_mode_for(padding_mode_)), weight, bias,
                  {options_.stride, {0}, options_.dilation, options_.groups});
}

template <int Space>
void Conv<Space>::visit(const Visitor& v) {
  v("weight", weight);
  v("bias", bias);
  v("stride", options_.stride);
  v("padding", options_.padding);
  v("dilation", options_.dilation);
  v("groups", options_.groups);
  v("padding_mode", padding_mode_);
}

template <int Space>
ConvTranspose<Space>::ConvTranspose(std::int64_t in_channels, std::int64_t out_channels,
                                    const Dims& kernel_size,
                                    const ConvTransposeLayerOptions& options)
    : options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {
  std::tie(weight, bias) = convolution_parameters(in_channels, out_channels, out_channels,
                                                  kernel_size, Space, options, "ConvTranspose");
}

template <int Space>
Tensor ConvTranspose<Space>::operator()(const Tensor& x) const {
  return (Space == 1 ? conv_transpose1d : conv_transpose2d)(x, weight, bias, options_);
}

template <int Space>
void ConvTranspose<Space>::visit(const Visitor& v) {
  v("weight", weight);
  v("bias", bias);
  v("stride", options_.stride);
  v("padding", options_.padding);
  v("output_padding", options_.output_padding);
  v("groups", options_.groups);
  v("dilation", options_.dilation);
}

template class Conv<1>;
template class Conv<2>;
template class Conv<3>;
template class ConvTranspose<1>;
template class ConvTranspose<2>;

}  // namespace plait::nn
