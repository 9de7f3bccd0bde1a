#pragma once

#include <algorithm>
#include <vector>

#include "core/weight_format.hpp"
#include "ir/value.hpp"

namespace plait::detail {

/// The power of two at or below the magnitude of a normal `float32`.
Value binade(const Value& x);

/// The finite numbers that one part of a format can hold, and rounding to them. All values are
/// `float32`. Numbers that are subnormal in `float32` are left out, since a GPU may flush them.
class NumberGrid {
 public:
  /// A part that the format lacks holds only 1.
  NumberGrid(const WeightFormat& format, BlockPart part);

  double lowest() const { return lowest_; }
  double highest() const { return highest_; }
  double largest() const { return std::max(-lowest_, highest_); }
  /// Not for a table.
  double least_positive() const;
  bool is_signed() const { return lowest_ < 0; }
  bool is_integer() const { return format_.encoding == Encoding::unsigned_integer; }
  /// The table's distinct entries in ascending order, if the part has one.
  const std::vector<float>& entries() const { return entries_; }

  /// Leaves out the numbers whose product with `factor` might overflow.
  void make_room_for(double factor);

  /// The number nearest to x. A `bias` of nearly 1/2 rounds away from zero instead, and its
  /// negative towards zero. A table takes no bias.
  Value nearest(const Value& x, const Value& bias = {}) const;
  /// The bits of the number nearest to x, in the part's `part_dtype`.
  Value stored(const Value& x) const;
  /// In that dtype, the bits of NaN, or of the highest number if the part has no NaN.
  Value stored_nan(Builder& builder) const;
  bool has_nan() const { return mantissa_bits_ > 0; }

 private:
  /// The distance from the number at or below |x| to the next.
  Value spacing(const Value& x) const;
  /// What `of` gives for the table's entry that is nearest to x.
  template <class Of>
  Value of_nearest_entry(const Value& x, const Of& of) const;
  int position_of(float entry) const;

  NumberFormat format_;
  const std::array<float, 16>& table_;
  std::vector<float> entries_;
  double lowest_ = 1;
  double highest_ = 1;
  // These two describe floats and powers of two.
  int mantissa_bits_ = 0;
  int least_exponent_ = 0;
};

}  // namespace plait::detail
