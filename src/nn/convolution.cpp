// Checks the arguments of the convolutions, and brings them to the primitive's form.

#include "plait/convolution.hpp"

#include "nn/checks.hpp"
#include "nn/convolve.hpp"
#include "ops/kit/formula.hpp"
#include "plait/manipulation.hpp"

namespace plait::nn {

using detail::Convolution;
using detail::fail;
using detail::joined;
using detail::sublist;
using detail::Value;
using Triple = Convolution::Triple;

namespace {

constexpr std::int64_t largest_option = 1 << 30;

/// One call, whose axes of space are the last of the primitive's three.
class ConvolutionCall {
 public:
  ConvolutionCall(const Tensor& x, const Tensor& weight, int axes, std::int64_t groups,
                  const char* function)
      : x_(x), weight_(weight), axes_(axes), groups_(groups), function_(function) {
    detail::require_floating(x, "x", function);
    if (weight.dtype().is_complex()) detail::require_floating(weight, "weight", function);
    if (weight.ndim() != axes + 2 || (x.ndim() != axes + 2 && x.ndim() != axes + 1)) {
      refuse("both need ", axes + 2, " axes, or x one fewer");
    }
    if (groups < 1 || weight.shape(0) % groups != 0)
      refuse(groups, " groups do not divide the weight's first axis");
    if (detail::element_count(sublist(weight.shape(), 2)) == 0) refuse("the weight has no taps");
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... problem) const {
    fail<ValueError>(function_, problem..., ": x is ", x_.shape(), " and weight is ",
                     weight_.shape());
  }

  /// An option for each axis, from every `step`th of its numbers. Axes that are not there get
  /// `least`.
  Triple per_axis(const Dims& given, const char* name, std::int64_t least, int start = 0,
                  int step = 1) const {
    if (given.size() != 1 && std::ssize(given) != axes_ * step)
      refuse("the ", name, ' ', given, " is not for ", axes_, " axes");
    Triple result{least, least, least};
    for (int i = 0; i < axes_; ++i) {
      const std::int64_t value = result[3 - axes_ + i] =
          given[given.size() == 1 ? 0 : start + i * step];
      if (value < least || value >= largest_option)
        refuse("the ", name, ' ', given, " must be at least ", least, " and below 2^30");
    }
    return result;
  }

  /// Side 0 is before x, and 1 after it.
  Triple padding(const Dims& given, int side) const {
    return std::ssize(given) == 2 * axes_ ? per_axis(given, "padding", 0, side, 2)
                                          : per_axis(given, "padding", 0);
  }

  Triple space_of(const Tensor& tensor) const {
    Triple sizes{1, 1, 1};
    for (int i = 1; i <= std::min(axes_, 3); ++i) sizes[3 - i] = tensor.shape(-i);
    return sizes;
  }

  /// The primitive for the forward direction, without its padding and sizes.
  Convolution primitive(const Dims& stride, const Dims& dilation, bool has_bias) const {
    const bool rounds_later = has_bias || operand_type() != x_.dtype();
    Convolution convolution(function_,
                            rounds_later ? detail::compute_type(x_.dtype()) : x_.dtype());
    convolution.stride = per_axis(stride, "stride", 1);
    convolution.dilation = per_axis(dilation, "dilation", 1);
    return convolution;
  }

  Tensor grouped_x(std::int64_t channels) const {
    if (x_.shape(-axes_ - 1) != channels) refuse("x must have ", channels, " channels");
    return grouped(x_, {x_.ndim() > axes_ + 1 ? x_.shape(0) : 1, groups_, channels / groups_});
  }

  Tensor grouped_weight() const {
    return grouped(weight_.astype(x_.dtype(), {.copy = false}),
                   {groups_, weight_.shape(0) / groups_, weight_.shape(1)});
  }

  Tensor finish(const Tensor& sums, const std::optional<Tensor>& bias) const {
    static const detail::Formula biased(
        "conv", [](Value sum, Value term, Value to) { return cast(sum + term, to.dtype()); });
    const std::int64_t channels = groups_ * sums.shape(Convolution::channel);
    detail::require_shape(bias, {channels}, "bias", function_);
    const Tensor y = sums.reshape(joined(joined(sublist(x_.shape(), 0, -axes_ - 1), {channels}),
                                         sublist(sums.shape(), -axes_)));
    if (!bias) return y.astype(x_.dtype(), {.copy = false});
    return biased(y, bias->reshape(joined({channels}, Shape(axes_, 1))), x_.dtype());
  }

 private:
  DType operand_type() const { return x_.dtype().itemsize() == 1 ? bfloat16 : x_.dtype(); }

  Tensor grouped(const Tensor& tensor, const Shape& leading) const {
    const Triple sizes = space_of(tensor);
    return tensor.astype(operand_type(), {.copy = false})
        .reshape(joined(leading, {sizes[0], sizes[1], sizes[2]}));
  }

  const Tensor& x_;
  const Tensor& weight_;
  int axes_;
  std::int64_t groups_;
  const char* function_;
};

Tensor forward(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
               const ConvOptions& options, int axes, const char* function) {
  const ConvolutionCall call(x, weight, axes, options.groups, function);
  Convolution convolution = call.primitive(options.stride, options.dilation, bias.has_value());
  const Triple before = call.padding(options.padding.counts.value_or(Dims{0}), 0);
  const Triple after = call.padding(options.padding.counts.value_or(Dims{0}), 1);
  for (int i = 0; i < 3; ++i) {
    const std::int64_t size = call.space_of(x)[i];
    const std::int64_t stride = convolution.stride[i];
    const std::int64_t window = (call.space_of(weight)[i] - 1) * convolution.dilation[i] + 1;
    if (options.padding.counts) {
      const std::int64_t padded = before[i] + size + after[i];
      if (padded < window)
        call.refuse("a window of ", window, " does not fit a padded axis of ", padded);
      convolution.sizes[i] = (padded - window) / stride + 1;
      convolution.padding[i] = before[i];
    } else {
      convolution.sizes[i] = detail::ceil_div(size, stride);
      convolution.padding[i] =
          std::max<std::int64_t>((convolution.sizes[i] - 1) * stride + window - size, 0) / 2;
    }
  }
  return call.finish(convolve(convolution, call.grouped_x(weight.shape(1) * options.groups),
                              call.grouped_weight()),
                     bias);
}

Tensor transposed(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                  const ConvTransposeOptions& options, int axes, const char* function) {
  const ConvolutionCall call(x, weight, axes, options.groups, function);
  Convolution convolution = call.primitive(options.stride, options.dilation, bias.has_value());
  convolution.padding = call.padding(options.padding, 0);
  const Triple after = call.padding(options.padding, 1);
  const Triple extra = call.per_axis(options.output_padding, "output_padding", 0);
  convolution.sizes = call.space_of(x);
  Triple sizes{};
  for (int i = 0; i < 3; ++i) {
    if (extra[i] >= std::max(convolution.stride[i], convolution.dilation[i])) {
      call.refuse("the output_padding ", options.output_padding,
                  " must be below the stride or the dilation");
    }
    sizes[i] = (convolution.sizes[i] - 1) * convolution.stride[i] +
               (call.space_of(weight)[i] - 1) * convolution.dilation[i] + 1 + extra[i] -
               convolution.padding[i] - after[i];
    if (sizes[i] < 0)
      call.refuse("the padding ", options.padding, " is more than the whole result");
  }
  return call.finish(convolve_transposed(convolution, call.grouped_x(weight.shape(0)),
                                         call.grouped_weight(), sizes),
                     bias);
}

}  // namespace

Padding::Padding(std::string_view name) {
  if (name == "valid") counts = Dims{0};
  if (!counts && name != "same")
    fail<ValueError>("conv", "the padding \"", name, "\" is neither same nor valid");
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const ConvOptions& options) {
  return forward(x, weight, bias, options, 1, "conv1d");
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const ConvOptions& options) {
  return forward(x, weight, bias, options, 2, "conv2d");
}

Tensor conv3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const ConvOptions& options) {
  return forward(x, weight, bias, options, 3, "conv3d");
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions& options) {
  return transposed(x, weight, bias, options, 1, "conv_transpose1d");
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions& options) {
  return transposed(x, weight, bias, options, 2, "conv_transpose2d");
}

}  // namespace plait::nn
