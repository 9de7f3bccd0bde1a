// Pooling and resampling.

#include "plait/pooling.hpp"

#include "options.hpp"
#include "plait/resampling.hpp"

namespace plait::python {
namespace {

using Factors = std::variant<double, std::vector<double>>;

Tensor interpolate(const Tensor& x, const optional<Dims>& size,
                   const optional<Factors>& scale_factor, std::string_view mode, bool align_corners,
                   bool antialias) {
  std::vector<double> factors;
  if (scale_factor)
    factors =
        std::visit([](const auto& given) { return std::vector<double>{given}; }, *scale_factor);
  return nn::interpolate(x, {size, factors, mode, align_corners, antialias});
}

}  // namespace

void bind_pooling(nb::module_& parent) {
  nb::module_ m = parent.def_submodule("nn");
  const auto x = "x"_a;
  const auto kernel_size = "kernel_size"_a;
  const auto padding = "padding"_a = 0;
  const auto dilation = "dilation"_a = 1;
  for (const auto& [name, pool] : {std::pair{"max_pool1d", &nn::max_pool1d},
                                   {"max_pool2d", nn::max_pool2d},
                                   {"max_pool3d", nn::max_pool3d}}) {
    def(m, name, spread<4>(pool), x, kernel_size, "stride"_a = nb::none(), padding, dilation,
        "ceil_mode"_a = false);
  }
  for (const auto& [name, pool] : {std::pair{"avg_pool1d", &nn::avg_pool1d},
                                   {"avg_pool2d", nn::avg_pool2d},
                                   {"avg_pool3d", nn::avg_pool3d}}) {
    def(m, name, spread<5>(pool), x, kernel_size, "stride"_a = nb::none(), padding,
        "ceil_mode"_a = false, "count_include_pad"_a = true, "divisor_override"_a = nb::none());
  }
  def(m, "adaptive_avg_pool2d", nn::adaptive_avg_pool2d, x, "output_size"_a);

  const auto align_corners = "align_corners"_a = false;
  def(m, "interpolate", interpolate, x, "size"_a = nb::none(), "scale_factor"_a = nb::none(),
      "mode"_a = "nearest", align_corners, "antialias"_a = false);
  def(m, "grid_sample", spread<3>(nn::grid_sample), x, "grid"_a, "mode"_a = "bilinear",
      "padding_mode"_a = "zeros", align_corners);
  def(m, "pixel_shuffle", nn::pixel_shuffle, x, "upscale_factor"_a);
  def(m, "unfold", spread<3>(nn::unfold), x, kernel_size, dilation, padding, "stride"_a = 1);
  def(m, "fold", spread<3>(nn::fold), x, "output_size"_a, kernel_size, dilation, padding,
      "stride"_a = 1);
}

}  // namespace plait::python
