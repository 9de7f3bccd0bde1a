// Rotary position embedding (RoPE): a small table of cosines and sines that all heads share, then
// one pass.

#include <cmath>

#include "nn/checks.hpp"
#include "ops/kit/formula.hpp"
#include "ops/reductions/offsets.hpp"
#include "ops/shape/views.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "primitives/backend.hpp"
#include "transforms/fused.hpp"

namespace plait::nn {

using namespace detail;

namespace {

constexpr const char* rope_name = "rope";

enum class Direction : std::uint8_t { forward, back };

template <Direction direction>
Values rotated(Value a, Value b, Value cosine, Value sine) {
  const Value s = direction == Direction::forward ? sine : -sine;
  return {cast(a * cosine - b * s, a.dtype()), cast(b * cosine + a * s, a.dtype())};
}

/// The rotation of x by a table of angles, whose last axis counts the pairs.
class Rotation {
 public:
  /// `inputs` are x, the cosines and the sines.
  Rotation(const Tensors& inputs, bool interleaved)
      : cosines_(inputs[1]),
        sines_(inputs[2]),
        pairs_(cosines_.shape(-1)),
        interleaved_(interleaved) {}

  /// The rotation, composed of differentiable functions.
  Tensor composed(const Tensor& x) const {
    const Tensors members = pair_members(x);
    const Tensors turned = bind(members, Direction::forward).run_all();
    const Tensor joined = stack(turned, {.axis = interleaved_ ? -1 : -2}).flatten(-2, -1);
    return has_rest(x) ? concat({joined, rest(x)}, {.axis = -1}) : joined;
  }

  /// The rotation, written straight into the result without recording.
  Tensor direct(const Tensor& x, Direction direction) const {
    Tensor result = allocate(x.shape(), x.dtype(), x.device(), rope_name);
    const Tensors members = pair_members(x);
    bind(members, direction).run_into(pair_members(result));
    if (has_rest(x)) rest(result).assign(rest(x));
    return result;
  }

 private:
  MapCall bind(const Tensors& members, Direction direction) const {
    static const Formula forward(rope_name, rotated<Direction::forward>);
    static const Formula back(rope_name, rotated<Direction::back>);
    return (direction == Direction::forward ? forward : back)
        .bind(members[0], members[1], cosines_, sines_);
  }

  /// Views of the first and of the second channel of each pair.
  Tensors pair_members(const Tensor& x) const {
    const auto from = [&](std::int64_t start) {
      return make_view(x, [&](const Layout& layout) {
        return layout.sliced(x.ndim() - 1, start, pairs_, interleaved_ ? 2 : 1);
      });
    };
    return {from(0), from(interleaved_ ? 1 : pairs_)};
  }

  bool has_rest(const Tensor& x) const { return x.shape(-1) > 2 * pairs_; }
  Tensor rest(const Tensor& x) const { return narrow(x, -1, 2 * pairs_, x.shape(-1) - 2 * pairs_); }

  Tensor cosines_;
  Tensor sines_;
  std::int64_t pairs_;
  bool interleaved_;
};

void require_real_numbers(const Tensor& x, const char* name) {
  if (!x.dtype().is_integer() && !x.dtype().is_floating()) {
    fail<TypeError>(rope_name, name, " must be integers or real floats, not ", x.dtype());
  }
}

/// The positions with axes that broadcast against x's.
Tensor aligned_positions(const Tensor& x, const Tensor& positions) {
  require_real_numbers(positions, "positions");
  const Shape& given = positions.shape();
  if (x.ndim() == 3 && given == Shape{x.shape(0)}) return expand_dims(positions, {1, 2});
  if (x.ndim() == 4 && given == Shape{x.shape(2)}) return expand_dims(positions, 1);
  if (x.ndim() == 4 && (given == Shape{x.shape(0), x.shape(2)} || given == Shape{1, x.shape(2)})) {
    return expand_dims(positions, {1, 3});
  }
  fail<ValueError>(rope_name, "x is ", x.shape(), " and positions are ", given,
                   ", but they must be [batch, heads, length, head size] and [length] or ",
                   "[batch, length], or [tokens, heads, head size] and [tokens]");
}

/// The frequencies and, on a device without `float64`, what they lost to rounding.
struct Frequencies {
  Tensor rounded;
  std::optional<Tensor> lost{};
};

/// What the `float32` product of a and b loses to rounding, by Dekker's method.
Value product_error(const Value& a, const Value& b) {
  const auto head = [](const Value& x) {
    return bitcast(bitcast(x, uint32) & 0xFFFFF000, float32);
  };
  const Value a_tail = a - head(a);
  const Value b_tail = b - head(b);
  return stop_gradient(head(a) * head(b) - a * b + head(a) * b_tail + a_tail * head(b) +
                       a_tail * b_tail);
}

/// A number as the sum of two `float32`s, which has about twice their precision.
struct TwoFloats {
  TwoFloats operator*(const TwoFloats& other) const {
    return {high * other.high,
            product_error(high, other.high) + high * other.low + low * (other.high + other.low)};
  }

  Value high;
  Value low;
};

constexpr int exponent_bits_at_once = 8;

/// Multiplies by the factor to the power of some bits of the index, from `shift` on, by squaring.
Values times_power(Value high, Value low, Value factor_high, Value factor_low, Value shift) {
  TwoFloats product{convert(high, float32), convert(low, float32)};
  TwoFloats factor{convert(factor_high, float32), convert(factor_low, float32)};
  const Value exponent = convert(shift.builder().index(), int32) >> shift;
  for (int bit = 0; bit < exponent_bits_at_once; ++bit, factor = factor * factor) {
    const Value is_set = (exponent & (1 << bit)) != 0;
    const TwoFloats more = product * factor;
    product = {where(is_set, more.high, product.high), where(is_set, more.low, product.low)};
  }
  const Value rounded = product.high + product.low;
  return {rounded, product.low - (rounded - product.high)};
}

/// They are computed from numbers alone, so `compile` finds that all layers have the same.
Frequencies powers_of(double base, std::int64_t pairs, Device device) {
  static const Formula powers(rope_name, [](Value number, Value count) {
    return pow(number, -convert(number.builder().index(), float64) / count);
  });
  static const Formula multiplied(rope_name, times_power);
  if (detail::widest_float(device) == float64) {
    return {powers.bind(base, pairs).over({pairs}, device).run()};
  }
  const auto times = [&](const auto& high, const auto& low, int shift) {
    const double factor = std::pow(base, -std::ldexp(1, shift) / static_cast<double>(pairs));
    const double rounded = static_cast<float>(factor);
    return multiplied.bind(high, low, rounded, factor - rounded, shift)
        .over({pairs}, device)
        .run_all();
  };
  Tensors parts = times(1.0, 0.0, 0);
  for (int shift = exponent_bits_at_once; pairs > std::int64_t{1} << shift;
       shift += exponent_bits_at_once)
    parts = times(parts[0], parts[1], shift);
  return {parts[0], parts[1]};
}

/// The cosine and the sine. In `float32` alone, the angle at position 100,000 would be off by up to
/// 0.004, so without `float64` it is a sum of two.
Values table_entry(Value position, Value frequency, Value lost, Value scale, Value wide, Value to) {
  const Value p = convert(position, wide.dtype());
  const Value f = convert(frequency, wide.dtype());
  Values entry{cos(p * f), sin(p * f)};
  if (wide.dtype() == float32) {
    const Value rest = product_error(p, f) + p * lost + rounded_away(position, float32) * f;
    entry = {entry[0] * cos(rest) - entry[1] * sin(rest),
             entry[1] * cos(rest) + entry[0] * sin(rest)};
  }
  return {cast(entry[0] * scale, to.dtype()), cast(entry[1] * scale, to.dtype())};
}

Frequencies frequencies_for(const Tensor& x, const RopeOptions& options) {
  const std::int64_t channels = x.shape(-1);
  if (const std::optional<Tensor>& given = options.frequencies) {
    require_real_numbers(*given, "frequencies");
    if (given->ndim() != 1 || 2 * given->size() > channels) {
      fail<ValueError>(rope_name, "frequencies are ", given->shape(),
                       " but must be a vector of at most half the head size, which is ", channels);
    }
    return {*given};
  }
  if (channels % 2 != 0) {
    fail<ValueError>(rope_name, "the head size is ", channels, " but must be even, unless ",
                     "frequencies say how many channels rotate");
  }
  if (!(options.base > 0 && std::isfinite(options.base))) {
    fail<ValueError>(rope_name, "base is ", options.base, " but must be finite and positive");
  }
  return powers_of(options.base, channels / 2, x.device());
}

}  // namespace

Tensor rope(const Tensor& x, const Tensor& positions, const RopeOptions& options) {
  static const Formula table(rope_name, table_entry);
  require_floating(x, "x", rope_name);
  const Tensor places = aligned_positions(x, positions);
  const auto [frequencies, lost] = frequencies_for(x, options);
  const DType wide = detail::widest_float(x.device());
  const Tensors angles = table
                             .bind(places, frequencies, detail::or_else(lost, 0), options.scale,
                                   wide, compute_type(x.dtype()))
                             .run_all();

  const bool interleaved = options.interleaved;
  const auto composition = [interleaved](const Tensors& inputs) {
    return Tensors{Rotation(inputs, interleaved).composed(inputs[0])};
  };
  const auto forward = [interleaved](const Tensors& inputs) {
    return Tensors{Rotation(inputs, interleaved).direct(inputs[0], Direction::forward)};
  };
  const auto backward = [interleaved](const Tensors& inputs, const Tensors& /*outputs*/,
                                      const Tensors& cotangents, const Flags& wanted) {
    if (wanted[1] || wanted[2]) return Tensors();
    return Tensors{Rotation(inputs, interleaved).direct(cotangents[0], Direction::back), {}, {}};
  };
  return detail::Fused{rope_name, composition, forward, backward}({x, angles[0], angles[1]})[0];
}

}  // namespace plait::nn
