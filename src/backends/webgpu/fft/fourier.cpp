// Launches the mixed-radix Stockham autosort FFT.

#include "primitives/fourier.hpp"

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {
namespace {

constexpr std::int64_t largest_prime = 7;

/// One axis of a transform, with a dispatch for each radix.
class StockhamPasses final : public AxisTransform {
 public:
  explicit StockhamPasses(WebGpuBackend& backend) : backend_(backend) {}

  std::int64_t largest_radix(std::int64_t /*n*/, std::int64_t /*lines*/) const override {
    return largest_prime;
  }

  void run(const Fourier& what, const Array& input, const Array& output) const override {
    const std::int64_t n = what.lengths[0];
    if (n == 1) return store_scaled(input, what.scale, output, what.function());
    Array from = input;
    std::int64_t done = 1;
    for (const std::int64_t radix : radices_of(n, 4, largest_prime)) {
      const bool is_last = done * radix == n;
      const Array to =
          is_last ? output : Array::allocate(backend_, input.shape, input.dtype, what.function());
      const auto scale = static_cast<float>(is_last ? what.scale : 1);
      ShaderLaunch kernel(backend_, what.function());
      kernel.define("RADIX", radix);
      kernel.pass("count", input.count() / radix);
      kernel.pass("stride", n / radix * input.shape[2]);
      kernel.pass("inner", input.shape[2]);
      kernel.pass("done", done);
      kernel.pass("is_backward", std::int64_t{what.is_backward()});
      kernel.pass("scale", std::int64_t{std::bit_cast<std::uint32_t>(scale)});
      kernel.read("x", from);
      kernel.write("y", to);
      kernel.run("fourier", ceil_div(input.count() / radix, workgroup_size));
      from = to;
      done *= radix;
    }
  }

 private:
  WebGpuBackend& backend_;
};

}  // namespace

void WebGpuBackend::fourier(const Fourier& what, const Array& input, const Array& output) {
  transform_by_axes(*this, StockhamPasses(*this), what, input, output);
}

}  // namespace plait::detail::webgpu
