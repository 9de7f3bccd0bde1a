#include "ops/blocks/number_grid.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/builder.hpp"
#include "primitives/packed.hpp"

namespace plait::detail {
namespace {

constexpr double largest_single = std::numeric_limits<float>::max();
constexpr int least_normal_exponent = -126;

struct FloatRange {
  int mantissa_bits;
  /// That of the smallest positive number.
  int least_exponent;
  double highest;
};

FloatRange float_range(Encoding encoding) {
  switch (encoding) {
    case Encoding::float8_e4m3fn:
      return {3, -9, 448};
    case Encoding::float8_e5m2:
      return {2, -16, 57344};
    case Encoding::float16:
      return {10, -24, 65504};
    case Encoding::bfloat16:
      return {7, least_normal_exponent, 0x1.FEp127};
    default:
      return {23, least_normal_exponent, largest_single};
  }
}

Value exponent_of(const Value& positive) { return (bitcast(positive, int32) >> 23) - 127; }

}  // namespace

Value binade(const Value& x) { return bitcast(bitcast(x, uint32) & 0x7F800000, float32); }

NumberGrid::NumberGrid(const WeightFormat& format, BlockPart part)
    : format_(format.parts[part]), table_(format.table) {
  if (!format.has(part)) return;
  const auto [bits, encoding, offset] = format_;
  if (is_integer()) {
    lowest_ = -offset;
    highest_ = lowest_ + (1 << bits) - 1;
  } else if (encoding == Encoding::table) {
    entries_.assign(table_.begin(), table_.begin() + (1 << bits));
    std::ranges::stable_sort(entries_);
    entries_.erase(std::ranges::unique(entries_).begin(), entries_.end());
    lowest_ = entries_.front();
    highest_ = entries_.back();
  } else if (encoding == Encoding::power_of_two) {
    // Only a block's own numbers need a range whose squares overflow.
    const bool is_wide = part == part_scale || part == part_minimum;
    const int most_exponent = std::min((1 << bits) - 1 - offset, is_wide ? 127 : 15);
    least_exponent_ = std::min(std::max(-offset, least_normal_exponent), most_exponent);
    lowest_ = std::ldexp(1.0, least_exponent_);
    highest_ = std::ldexp(1.0, most_exponent);
  } else {
    const FloatRange range = float_range(encoding);
    mantissa_bits_ = range.mantissa_bits;
    least_exponent_ = range.least_exponent;
    lowest_ = -range.highest;
    highest_ = range.highest;
  }
}

void NumberGrid::make_room_for(double factor) {
  const double bound = std::ldexp(1.0, std::ilogb(largest_single / std::max(factor, 1.0)));
  highest_ = std::max(std::min(highest_, bound), lowest_);
  lowest_ = std::max(lowest_, -bound);
}

double NumberGrid::least_positive() const { return std::ldexp(1.0, least_exponent_); }

Value NumberGrid::spacing(const Value& x) const {
  return maximum(binade(x) * std::ldexp(1.0, -mantissa_bits_), least_positive());
}

template <class Of>
Value NumberGrid::of_nearest_entry(const Value& x, const Of& of) const {
  Value result = constant_like(x, of(entries_[0]));
  for (std::size_t i = 1; i < entries_.size(); ++i)
    result = where(x > entries_[i - 1] / 2 + entries_[i] / 2, of(entries_[i]), result);
  return result;
}

int NumberGrid::position_of(float entry) const {
  return static_cast<int>(std::ranges::find(table_, entry) - table_.begin());
}

Value NumberGrid::nearest(const Value& x, const Value& bias) const {
  if (format_.bits == 0) return constant_like(x, 1);
  if (!entries_.empty()) return of_nearest_entry(x, [](float entry) { return entry; });
  const auto rounded = [&](const Value& y) {
    return compute(Op::round, {bias.defined() ? y + where(y < 0, -bias, bias) : y});
  };
  const Value within = maximum(minimum(x, highest_), lowest_);
  if (is_integer()) return rounded(within);
  const Value step = spacing(within);
  return rounded(within / step) * step;
}

Value NumberGrid::stored(const Value& x) const {
  if (!entries_.empty())
    return cast(of_nearest_entry(x, [&](float entry) { return position_of(entry); }), uint8);
  const Value number = nearest(x);
  if (format_.bits > 8) return cast(number, part_dtype(format_));
  if (is_integer()) return cast(convert(number, int32) + format_.offset, uint8);
  if (!has_nan()) return cast(exponent_of(number) + format_.offset, uint8);
  // Below the sign, an FP8 number's bits count the numbers between it and zero.
  const Value step = spacing(number);
  const Value count = ((exponent_of(step) - least_exponent_) << mantissa_bits_) +
                      convert(abs(number) / step, int32);
  return cast(where(number < 0, count + 128, count), uint8);
}

Value NumberGrid::stored_nan(Builder& builder) const {
  if (format_.bits > 8)
    return builder.constant(std::numeric_limits<double>::quiet_NaN(), part_dtype(format_));
  if (has_nan()) return builder.constant(0x7F, uint8);
  return builder.constant(entries_.empty() ? (1 << format_.bits) - 1 : position_of(entries_.back()),
                          uint8);
}

}  // namespace plait::detail
