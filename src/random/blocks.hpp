#pragma once

// The counter-based engines, as parts of formulas. Both are from Salmon, Moraes, Dror and Shaw,
// "Parallel Random Numbers: As Easy as 1, 2, 3" (2011).

#include <array>

#include "ir/value.hpp"

namespace plait::detail {

/// Four random `uint32` words.
using Block = std::array<Value, 4>;

/// This element's block: the one at `counter` plus its index. `stream` is the upper half of the
/// engine's counter. Every argument has 64 bits.
Block philox(const Value& key, const Value& counter, const Value& stream);
Block threefry(const Value& key_low, const Value& key_high, const Value& counter,
               const Value& stream);

/// The block that two 64-bit words hold, lowest bits first.
Block split_words(const Value& first, const Value& second);
Value join_words(const Value& high, const Value& low);

/// A block as uniform numbers in [0, 1), in the compute type of `dtype`: four of 24 bits or two
/// of 53.
Values unit_uniforms(const Block& block, DType dtype);
/// As above but never 0, and in `float32` finer towards 0, where logarithms need it.
Values open_uniforms(const Block& block, DType dtype);

/// Two standard normal numbers from two in [0, 1), by Box and Muller's transform.
std::array<Value, 2> normal_pair(const Value& first, const Value& second);

}  // namespace plait::detail
