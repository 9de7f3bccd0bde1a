// Launches convolution as an implicit GEMM.

#include "primitives/convolution.hpp"

#include "backends/webgpu/gemm/gemm.hpp"

namespace plait::detail::webgpu {

void WebGpuBackend::convolve(const Convolution& convolution, const Array& x, const Array& weight,
                             const Array& output) {
  using enum Convolution::Axis;
  const auto in_row = [](const Convolution::Triple& of_space) {
    return Dims{0, of_space[0], of_space[1], of_space[2]};
  };
  const std::int64_t pixels = element_count(sublist(output.shape, space));
  const GemmProblem problem{
      .batches = x.shape[group],
      .m = weight.shape[1],
      .n = x.shape[batch] * pixels,
      .k = element_count(sublist(weight.shape, channel)),
      .left = {},
      .right = {.is_k_major = pixels < element_count(sublist(weight.shape, space))}};

  ShaderLaunch kernel(*this, convolution.function());
  kernel.pass_rows("taps", sublist(weight.shape, channel));
  kernel.pass_rows("pixels", sublist(output.shape, channel));
  kernel.pass_rows("sizes", sublist(x.shape, channel));
  kernel.pass_rows("strides", in_row(convolution.stride));
  kernel.pass_rows("dilations", in_row(convolution.dilation));
  kernel.pass_rows("paddings", in_row(convolution.padding));
  kernel.pass_rows("x_strides", sublist(x.strides, channel));
  kernel.pass_rows("weight_strides", sublist(weight.strides, channel));
  kernel.pass("x_entry", x.strides[batch]);
  kernel.pass("x_group", x.strides[group]);
  kernel.pass("weight_group", weight.strides[0]);
  kernel.pass("weight_channel", weight.strides[1]);
  kernel.pass("y_entry", output.count() / x.shape[batch]);
  kernel.pass("y_channel", pixels);
  kernel.read("x", x);
  kernel.read("weight", weight);
  GemmTiling(*this, problem).run_into(kernel, "convolution", output);
}

}  // namespace plait::detail::webgpu
