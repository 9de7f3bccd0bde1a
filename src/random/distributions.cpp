#include <limits>
#include <numbers>

#include "plait/manipulation.hpp"
#include "plait/reduction.hpp"
#include "random/generator.hpp"

namespace plait::random {

using detail::Draw;
using detail::fail;
using detail::Formula;
using detail::Op;
using detail::Value;
using detail::Values;

namespace {

Value join_words(const Value& high, const Value& low) {
  return convert(high, uint64) << 32 | convert(low, uint64);
}

/// A block as uniform numbers in [0, 1), in the compute type of `dtype`: four of 24 bits or two
/// of 53.
Values unit_uniforms(const Value& key, const Value& counter, DType dtype) {
  const auto words = random_words(key, counter);
  Values uniforms;
  if (dtype == float64) {
    for (int i = 0; i < 4; i += 2) {
      uniforms.push_back(convert(join_words(words[i], words[i + 1]) >> 11, float64) * 0x1p-53);
    }
  } else {
    for (const Value& word : words) uniforms.push_back(convert(word >> 8, float32) * 0x1p-24);
  }
  return uniforms;
}

/// Moves a unit uniform to [low, high). Rounding could reach `high`, so that steps back down.
Value stretch(Value u, Value low, Value high, Value to) {
  const Value from = convert(low, u.dtype());
  const Value limit = convert(high, u.dtype());
  const Value x = cast(mul_add(u, limit - from, from), to.dtype());
  const Value end = cast(limit, to.dtype());
  return where(x == end, compute(Op::nextafter, {end, cast(from, to.dtype())}), x);
}

Value shift_and_scale(Value z, Value loc, Value scale, Value to) {
  return cast(mul_add(z, scale, loc), to.dtype());
}

Values uniform_block(Value key, Value counter, Value low, Value high, Value to) {
  Values block = unit_uniforms(key, counter, to.dtype());
  for (Value& u : block) u = stretch(u, low, high, to);
  return block;
}

/// By Box and Muller's transform.
Values normal_block(Value key, Value counter, Value loc, Value scale, Value to) {
  const Values u = unit_uniforms(key, counter, to.dtype());
  Values block;
  for (std::size_t i = 0; i < u.size(); i += 2) {
    const Value radius = sqrt(log(1 - u[i]) * -2);
    const Value angle = (u[i + 1] - 0.5) * (2 * std::numbers::pi);
    block.push_back(shift_and_scale(radius * cos(angle), loc, scale, to));
    block.push_back(shift_and_scale(radius * sin(angle), loc, scale, to));
  }
  return block;
}

/// Fills in the options from the parameters that are tensors.
Draw resolve(const DrawOptions& options, std::initializer_list<Operand> parameters,
             DType default_dtype, const char* function) {
  Shape shape;
  std::optional<DType> dtype;
  std::optional<Device> device = options.device;
  for (const Operand& parameter : parameters) {
    const Tensor* x = parameter.tensor();
    if (x == nullptr) continue;
    detail::broadcast_with(shape, x->shape(), function);
    if (x->dtype().is_floating()) dtype = result_type(dtype.value_or(x->dtype()), x->dtype());
    if (!device) device = x->device();
  }
  const Device place = device.value_or(Device());
  Draw request{options.shape.value_or(shape), options.dtype.value_or(dtype.value_or(default_dtype)),
               place, options.generator ? *options.generator : default_generator(place)};
  if (detail::kind_rank(request.dtype) != detail::kind_rank(default_dtype)) {
    fail<TypeError>(function, "not defined for ", request.dtype);
  }
  return request;
}

/// A family with two parameters, whose standard member has 0 and 1. Numbers go straight into the
/// drawing kernel; tensors are applied to standard draws, which gives them gradients.
Tensor draw_scaled(const Formula& block, const Formula& apply, const Operand& first,
                   const Operand& second, const DrawOptions& options, const char* function) {
  Draw request = resolve(options, {first, second}, float32, function);
  const DType dtype = request.dtype;
  if (!first.tensor() && !second.tensor()) return draw(block, request, {first, second, dtype});
  request.dtype = detail::compute_type(dtype);
  return apply.bind(draw(block, request, {0, 1, request.dtype}), first, second, dtype)
      .over(request.shape, request.device)
      .run();
}

}  // namespace

Tensor uniform(const Operand& low, const Operand& high, const DrawOptions& options) {
  static const Formula block("uniform", uniform_block);
  static const Formula apply("uniform", stretch);
  return draw_scaled(block, apply, low, high, options, "uniform");
}

Tensor uniform(const DrawOptions& options) { return uniform(0, 1, options); }

Tensor normal(const Operand& loc, const Operand& scale, const DrawOptions& options) {
  static const Formula block("normal", normal_block);
  static const Formula apply("normal", shift_and_scale);
  if (!scale.tensor() && scale.scalar().to<double>() < 0) {
    fail<ValueError>("normal", "the scale ", scale.scalar(), " is negative");
  }
  return draw_scaled(block, apply, loc, scale, options, "normal");
}

Tensor normal(const DrawOptions& options) { return normal(0, 1, options); }

Tensor integers(std::int64_t low, std::int64_t high, const DrawOptions& options) {
  // The top word of a 128-bit fraction times the range, which is within 2^-64 of uniform.
  static const Formula block(
      "integers", [](Value key, Value counter, Value from, Value to, Value result) {
        const auto words = random_words(key, counter);
        const Value range = convert(convert(to, int64) - from, uint64);
        const Value upper = join_words(words[0], words[1]);
        const Value middle = upper * range;
        const Value carry = middle + multiply_high(join_words(words[2], words[3]), range) < middle;
        return cast(convert(multiply_high(upper, range) + carry, int64) + from, result.dtype());
      });
  const Draw request = resolve(options, {}, int64, "integers");
  if (low >= high) fail<ValueError>("integers", "there are none from ", low, " up to ", high);
  std::uint64_t element = 0;
  for (const Scalar& end : {Scalar(low), Scalar(high - 1)})
    end.store(request.dtype, &element, "integers");
  return draw(block, request, {low, high, request.dtype});
}

Tensor categorical(const Tensor& logits, const DrawOptions& options) {
  // The largest logit after adding Gumbel noise is a draw from their softmax.
  static const Formula perturbed("categorical", [](Value logit, Value u) {
    return logit - log(-log(maximum(u, std::numeric_limits<float>::min())));
  });
  if (logits.ndim() == 0 || logits.shape(-1) == 0) {
    fail<ValueError>("categorical", "the logits are ", logits.shape(), ", with no class to draw");
  }
  const Shape shape = detail::joined(options.shape.value_or(detail::sublist(logits.shape(), 0, -1)),
                                     {logits.shape(-1)});
  const Tensor noise = uniform({shape, logits.dtype() == float64 ? float64 : float32,
                                options.device.value_or(logits.device()), options.generator});
  const Tensor scores = perturbed.bind(logits.detach(), noise).over(shape, noise.device()).run();
  return argmax(scores, {.axis = -1}).astype(options.dtype.value_or(int64), {.copy = false});
}

}  // namespace plait::random
