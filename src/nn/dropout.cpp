#include "nn/checks.hpp"
#include "plait/nn.hpp"
#include "random/draw.hpp"

namespace plait::nn {

using namespace detail;

namespace {

constexpr std::int64_t flags_in_block = std::tuple_size_v<Block>;

Values keep_flags(const Block& block, Value p) {
  Values flags = unit_uniforms(block, float32);
  for (Value& flag : flags) flag = flag >= p;
  return flags;
}

}  // namespace

Tensor dropout(const Tensor& x, double p, const DropoutOptions& options) {
  constexpr const char* function = "dropout";
  static const Sampler sampler = Sampler::of<keep_flags>(function);
  // A product, so that a NaN shows even where it is dropped. The gradient keeps only the flags.
  static const Formula apply(function, [](Value input, Value keeps, Value scale) {
    return input * where(keeps, convert(scale, input.dtype()), 0);
  });
  require_floating(x, "x", function);
  if (!(p >= 0 && p <= 1)) fail<ValueError>(function, "p is ", p, " but must be from 0 to 1");
  if (!options.training || p == 0) return x;
  const Draw request{x.shape(), bool_, x.device(),
                     options.generator ? *options.generator : random::default_generator(x.device()),
                     function};
  return apply(x, sampler.draw_slabs(request, flags_in_block, {p}), p < 1 ? 1 / (1 - p) : 0);
}

}  // namespace plait::nn
