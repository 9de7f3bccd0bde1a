#pragma once

// The arithmetic of fitting a format to groups of elements, as pieces of row programs.
//
// Elements, scales and minimums are counted in their block's *unit*, a power of two near its
// largest element, so that no square overflows or vanishes. Only a zero point is counted in codes.

#include "ops/blocks/number_grid.hpp"

namespace plait::detail {

/// The least and the greatest of some numbers.
struct Extremes {
  static Extremes of_row(const Value& x);
  Value largest() const { return maximum(-low, high); }

  Value low;
  Value high;
};

/// If a row's numbers are multiples of one, and `largest` is at most `most_steps` of those, finds
/// it by some rounds of Euclid's algorithm. Otherwise the result means nothing.
Value common_step(const Value& x, const Value& largest, double most_steps, int rounds);

/// A group's scale and minimum, which take its codes' values to its elements.
struct GroupLine {
  Value scale;
  /// It is 0 if the format has none.
  Value minimum;
};

/// How a trial changes the line that it starts from.
struct TrialStart {
  /// With this bias, rounding goes away from zero, unless a number is all but exact.
  static constexpr float away = 0.49F;

  double factor = 1;
  /// How far the element of the lowest code rises, in scales.
  double shift = 0;
  /// The bias of rounding the scale.
  double bias = 0;
};

/// What a block's groups share. Its numbers are undefined until they have been chosen.
struct BlockFrame {
  Value unit;
  Value scale{};
  Value minimum{};
};

/// A row of elements.
struct GroupElements {
  /// Each less their mean.
  Value centered;
  /// It is 0 if the format has no minimum.
  Value mean;
};

class GroupFit {
 public:
  explicit GroupFit(const WeightFormat& format);

  const WeightFormat& format() const { return format_; }
  const NumberGrid& grid(BlockPart part) const { return grids_[part]; }
  bool has_minimum() const { return format_.has(part_minimum); }
  /// Whether a block's scale and minimum are only factors of its groups'.
  bool has_groups() const {
    return format_.has(part_group_scales) || format_.has(part_group_minimums);
  }
  double code_span() const { return codes().highest() - codes().lowest(); }
  Value minimum_unit(const BlockFrame& block) const;

  /// The line that just spans a range.
  GroupLine line_across(Extremes range) const;
  /// The same, for a block that may not be able to hold that line's minimum.
  GroupLine line_across(const Extremes& range, const BlockFrame& block) const;
  /// The line whose codes are elements `step` apart, or halves of that.
  GroupLine line_through(const Extremes& range, const Value& step) const;

  /// The starts of a search from `line_across`.
  std::vector<TrialStart> starts() const;
  /// The line that a `TrialStart` makes, rounded.
  GroupLine moved(const GroupLine& line, const Value& factor, const Value& shift, const Value& bias,
                  const BlockFrame& block) const;
  /// The values that codes would need to give the elements exactly.
  Value ideal_codes(const GroupElements& group, const GroupLine& line) const;
  /// The rounded line that best fits the codes of `start`, and its squared error less a constant.
  std::pair<GroupLine, Value> refit(const GroupElements& group, const GroupLine& start,
                                    const BlockFrame& block) const;

  /// The block's scale for a row of its groups' scales.
  Value block_scale(const Value& scales, const BlockFrame& block) const;
  /// The block's minimum for a row of its groups' ranges.
  Value block_minimum(const Extremes& ranges, const BlockFrame& block) const;

 private:
  const NumberGrid& codes() const { return grids_[part_codes]; }
  const NumberGrid& finest_scale() const {
    return grids_[format_.has(part_group_scales) ? part_group_scales : part_scale];
  }
  bool has_zero_point() const { return format_.minimum_rule == MinimumRule::zero_point; }
  /// 1 if a greater minimum lowers the elements, and otherwise -1.
  double minimum_sign() const { return format_.minimum_rule == MinimumRule::added ? -1 : 1; }
  /// Whether a scale may be negative, so that the longer side of the codes can face either way.
  bool flips() const;

  /// The element that a code whose value is 0 stands for.
  Value offset_of(const GroupLine& line) const;
  /// The line with this scale on which a code's value stands for `element`.
  GroupLine line_at(const Value& code, const Value& element, const Value& scale) const;
  Value rounded_scale(const Value& scale, const BlockFrame& block, const Value& bias = {}) const;
  GroupLine with_rounded_minimum(const GroupLine& line, const BlockFrame& block) const;
  std::vector<TrialStart> starts_of_integers() const;
  std::vector<TrialStart> starts_of_uneven_codes() const;
  std::vector<TrialStart> starts_with_minimum() const;

  const WeightFormat& format_;
  PerPart<NumberGrid> grids_;
};

/// a / b, or 0 if b is.
inline Value ratio_or_zero(const Value& a, const Value& b) { return where(b == 0, 0, a / b); }

}  // namespace plait::detail
