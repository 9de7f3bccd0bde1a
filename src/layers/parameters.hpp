#pragma once

#include <cmath>

#include "plait/creation.hpp"
#include "plait/init.hpp"
#include "platform/errors.hpp"

namespace plait::detail {

/// Makes a layer's parameters, with the dtype and device of its options.
class ParameterMaker {
 public:
  template <class Options>
  ParameterMaker(const Options& options, const char* function)
      : options_{options.dtype.value_or(float32), options.device} {
    if (!options_.dtype->is_floating())
      fail<TypeError>(function, "the dtype must be floating, not ", *options_.dtype);
  }

  /// For a fill of `nn::init`.
  Tensor unset(const Shape& shape) const { return empty(shape, options_).set_requires_grad(); }
  Tensor constant(const Shape& shape, double value) const {
    return nn::init::constant(unset(shape), value);
  }
  /// Uniform within ±1 / sqrt(fan_in).
  Tensor uniform(const Shape& shape, std::int64_t fan_in) const {
    const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
    return nn::init::uniform(unset(shape), {-bound, bound});
  }

 private:
  TensorOptions options_;
};

/// Throws `ValueError` unless the argument called `name` is at least `least`.
inline void require_at_least(std::int64_t value, std::int64_t least, const char* name,
                             const char* function) {
  if (value < least)
    fail<ValueError>(function, name, " is ", value, " but must be at least ", least);
}

/// Throws `ValueError` unless the argument called `name` is from 0 to 1.
inline void require_probability(double p, const char* name, const char* function) {
  if (!(p >= 0 && p <= 1)) fail<ValueError>(function, name, " is ", p, " but must be from 0 to 1");
}

}  // namespace plait::detail
