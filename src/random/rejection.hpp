#pragma once

#include "random/draw.hpp"

namespace plait::detail {

/// What a trial gives in place of a candidate that it does not accept.
inline constexpr double rejected = -std::numeric_limits<double>::infinity();

/// For each element, the first candidate that `trial` accepts, without a gradient.
/// `rejection_rate` bounds the chance that one is rejected, whatever the parameters.
///
/// The work depends on the shape alone. Each round after the first has room for as many elements as
/// could still be waiting, and the chance that some round lacks it is below 2^-64. Where values
/// can be read, only the room that is used is computed, with the same results.
Tensor first_accepted(const Sampler& trial, double rejection_rate,
                      std::vector<Parameter> parameters, const Draw& request);

/// exp(x) - 1 - x without cancellation, which keeps acceptance tests sharp for huge parameters.
Value exp_remainder(const Value& x);

}  // namespace plait::detail
