#pragma once

// What the distributions share: their options, their parameters, and running a formula on random
// blocks from any engine.

#include <limits>

#include "ops/kit/parameter.hpp"
#include "plait/random.hpp"
#include "random/blocks.hpp"

namespace plait::detail {

inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Where and what to draw, with every default filled in.
struct Draw {
  Draw with(const Shape& other_shape, DType other_dtype) const {
    return {other_shape, other_dtype, device, generator, function};
  }
  /// In the widest float of the device, which is what distributions compute in.
  Draw widened(const Shape& other_shape) const { return with(other_shape, wide()); }
  DType wide() const;
  /// For drawing this with another distribution.
  random::DrawOptions options() const { return {shape, dtype, device, generator}; }

  Shape shape;
  DType dtype;
  Device device;
  random::Generator generator;
  const char* function;
};

/// What a distribution gives. Counts may be integers or floats.
enum class Outcome : std::uint8_t { floats, integers, counts, counts_or_booleans };

/// A parameter as the caller gave it. Its last `own_axes` axes belong to a single draw.
struct Given {
  Given(const Operand& operand, int axes = 0) : tensor(operand.tensor()), own_axes(axes) {}

  const Tensor* tensor;
  int own_axes;
};

/// Fills in the options from the parameters that are tensors, and checks that they agree.
Draw resolve(const random::DrawOptions& options, std::initializer_list<Given> parameters,
             Outcome outcome, const char* function);

/// A parameter in its own dtype, where a number would otherwise take that of what it meets.
inline Value typed(const Value& parameter) { return convert(parameter, parameter.dtype()); }

/// The values that a parameter may have, with both ends.
struct Range {
  double low;
  double high;
  const char* description;
};

inline constexpr double largest_number = std::numeric_limits<double>::max();
inline constexpr Range not_negative{0, largest_number, "finite and not negative"};
inline constexpr Range above_zero{std::numeric_limits<double>::denorm_min(), largest_number,
                                  "finite and positive"};
inline constexpr Range probabilities{0, 1, "from 0 to 1"};

/// Throws `TypeError` for a complex number.
double real_number(const Scalar& number, const char* function);
/// x in the widest float. Throws `ValueError` for a number outside the range; such elements become
/// NaN.
Parameter checked(const Operand& x, const Range& range, const char* name, const Draw& request);
/// x, or NaN with a gradient of NaN.
inline Value nan_unless(const Value& is_valid, const Value& x) {
  return x * where(is_valid, constant_like(x, 1), not_a_number);
}

/// Throws `ValueError` if `dtype` is an integer that cannot hold `number`.
void check_fits(std::int64_t number, DType dtype, const char* function);
/// An `int64` as `dtype`. If it is negative or does not fit, that dtype's mark of an invalid draw.
Value count_or_mark(const Value& count, DType dtype);

/// Moves the generator past the blocks of `count` elements that are not drawn.
void skip_draws(const Draw& request, std::int64_t count);

/// A formula whose first parameter is a random `Block`:
///
///     static const Sampler sampler = Sampler::of<body>("name");
///
/// Philox becomes part of it. Other engines fill a tensor first, which it reads.
class Sampler {
 public:
  template <auto body>
  static Sampler of(const char* function) {
    return [&]<class Result, class... Rest>(Result (*)(const Block&, Rest...)) {
      return Sampler(function, [](Value a, Value b, Value c, Rest... rest) {
        // Philox's state is three numbers, or in a trace three tensors.
        return body(a.is_weak() == c.is_weak() ? philox(a, b, c) : split_words(a, b), rest...);
      });
    }(body);
  }

  /// The only output, from one block for each element.
  Tensor draw_each(const Draw& request, const std::vector<Argument>& parameters) const;
  /// For parameters that are numbers. Each of the body's `slabs` outputs fills one contiguous part
  /// of the result, so that no word of a block is wasted.
  Tensor draw_slabs(const Draw& request, std::int64_t slabs,
                    const std::vector<Argument>& parameters) const;

 private:
  template <class Body>
  Sampler(const char* function, Body body) : formula_(function, body) {}

  Formula formula_;
};

}  // namespace plait::detail
