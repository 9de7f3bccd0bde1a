#include "ops/blocks/group_fit.hpp"

#include <cmath>

#include "ir/row_program.hpp"

namespace plait::detail {
namespace {

Value nearest_integer(const Value& x) { return compute(Op::round, {x}); }

/// The end of a grid that is further from zero, and the other.
double far_end(const NumberGrid& grid) {
  return grid.highest() >= -grid.lowest() ? grid.highest() : grid.lowest();
}
double near_end(const NumberGrid& grid) {
  return grid.highest() >= -grid.lowest() ? grid.lowest() : grid.highest();
}
bool is_lopsided(const NumberGrid& grid) { return grid.lowest() != -grid.highest(); }

/// The smallest factor with which a grid reaches as much of a range as it can. If it `flips`, it
/// brings the grid's far end to the range's.
Value factor_across(const Extremes& range, const NumberGrid& grid, bool flips) {
  if (flips) return where(range.high >= -range.low, range.high, range.low) / far_end(grid);
  Value factor = constant_like(range.low, 0);
  if (grid.highest() > 0) factor = maximum(factor, range.high / grid.highest());
  if (grid.lowest() < 0) factor = maximum(factor, range.low / grid.lowest());
  return factor;
}

/// The smallest factor with which a grid of integers has the range's multiples of `step`. The step
/// is only ever halved, which any kind of float can follow exactly.
Value factor_through(const Extremes& range, const Value& step, const NumberGrid& grid, bool flips) {
  const double reach = std::abs(near_end(grid) != 0 ? near_end(grid) : far_end(grid));
  const Value factor = step / binade(maximum(ratio_or_zero(step * reach, range.largest()), 1));
  return flips ? copysign(factor, factor_across(range, grid, true)) : factor;
}

/// The factor with which a grid best holds a row of numbers that lie in a range.
Value shared_factor(const Value& numbers, const Extremes& range, const NumberGrid& grid,
                    bool flips) {
  const Value across = factor_across(range, grid, flips);
  if (!grid.is_integer()) return across;
  const Value step = common_step(numbers, range.largest(), grid.largest(), 4);
  const Value steps = numbers / spread(step);
  const Value through = factor_through(range, step, grid, flips);
  const Value is_exact = row_max(abs(steps - nearest_integer(steps))) < 0.01;
  return where(is_exact & (abs(through) >= 0.999 * abs(across)), through, across);
}

/// Rounds a factor so that it still reaches as far.
Value rounded_outwards(const Value& factor, const NumberGrid& grid, const Value& unit) {
  const Value size = maximum(abs(factor) * unit, grid.least_positive());
  const Value wanted = where(factor == 0, 0, copysign(size, factor));
  return grid.nearest(wanted, constant_like(factor, TrialStart::away)) / unit;
}

}  // namespace

Extremes Extremes::of_row(const Value& x) { return {-row_max(-x), row_max(x)}; }

Value common_step(const Value& x, const Value& largest, double most_steps, int rounds) {
  const Value noise = spread(largest * (0.25 / most_steps));
  Value step = largest;
  for (int i = 0; i < rounds; ++i) {
    const Value rest = abs(mul_add(nearest_integer(x * spread(-1 / step)), spread(step), x));
    step = -row_max(-where(rest > noise, rest, spread(step)));
  }
  return where(largest > 0, largest / nearest_integer(largest / step), 0);
}

GroupFit::GroupFit(const WeightFormat& format)
    : format_(format),
      grids_{NumberGrid(format, part_codes), NumberGrid(format, part_scale),
             NumberGrid(format, part_minimum), NumberGrid(format, part_group_scales),
             NumberGrid(format, part_group_minimums)} {
  grids_[part_scale].make_room_for(codes().largest() * grids_[part_group_scales].largest());
  grids_[part_minimum].make_room_for(grids_[part_group_minimums].largest());
}

bool GroupFit::flips() const {
  return !has_minimum() && finest_scale().is_signed() && is_lopsided(codes());
}

Value GroupFit::minimum_unit(const BlockFrame& block) const {
  return has_zero_point() ? constant_like(block.unit, 1) : block.unit;
}

Value GroupFit::offset_of(const GroupLine& line) const {
  return has_zero_point() ? -line.scale * line.minimum : line.minimum * -minimum_sign();
}

GroupLine GroupFit::line_at(const Value& code, const Value& element, const Value& scale) const {
  if (!has_minimum()) return {scale, constant_like(scale, 0)};
  if (has_zero_point()) return {scale, code - ratio_or_zero(element, scale)};
  return {scale, (scale * code - element) * minimum_sign()};
}

Value GroupFit::rounded_scale(const Value& scale, const BlockFrame& block,
                              const Value& bias) const {
  if (!has_groups()) return grids_[part_scale].nearest(scale * block.unit, bias) / block.unit;
  if (!block.scale.defined()) return flips() ? scale : maximum(scale, 0);
  return grids_[part_group_scales].nearest(ratio_or_zero(scale, block.scale), bias) * block.scale;
}

GroupLine GroupFit::with_rounded_minimum(const GroupLine& line, const BlockFrame& block) const {
  if (!has_minimum()) return line;
  if (has_groups()) {
    const Value multiple = ratio_or_zero(line.minimum, block.minimum);
    return {line.scale, grids_[part_group_minimums].nearest(multiple) * block.minimum};
  }
  const Value unit = minimum_unit(block);
  return {line.scale, grids_[part_minimum].nearest(line.minimum * unit) / unit};
}

GroupLine GroupFit::line_across(Extremes range) const {
  if (!has_minimum()) return line_at({}, {}, factor_across(range, codes(), flips()));
  // An integer zero point is a code, so 0 must be in the range.
  if (has_zero_point() && (has_groups() || grids_[part_minimum].is_integer()))
    range = {minimum(range.low, 0), maximum(range.high, 0)};
  Value scale = (range.high - range.low) / code_span();
  // No zero point can lift a line that has no slope.
  if (has_zero_point()) scale = maximum(scale, range.largest() / 1024);
  return line_at(codes().lowest(), range.low, scale);
}

GroupLine GroupFit::line_across(const Extremes& range, const BlockFrame& block) const {
  if (!has_minimum() || has_zero_point()) return line_across(range);
  const GroupLine line = with_rounded_minimum(line_across(range), block);
  const Value offset = offset_of(line);
  return {factor_across({range.low - offset, range.high - offset}, codes(), false), line.minimum};
}

GroupLine GroupFit::line_through(const Extremes& range, const Value& step) const {
  if (!has_minimum()) return line_at({}, {}, factor_through(range, step, codes(), flips()));
  const Value spare = ratio_or_zero(step * code_span(), range.high - range.low);
  return line_at(codes().lowest(), range.low, step / binade(maximum(spare, 1)));
}

// The lists of starts have the best few of a fine grid on Gaussian elements. Formats without groups
// are chosen for their simplicity, and get short searches.
std::vector<TrialStart> GroupFit::starts() const {
  std::vector<TrialStart> starts{{.bias = TrialStart::away}};
  const bool has_power_scale = format_.parts[part_scale].encoding == Encoding::power_of_two;
  const std::vector<TrialStart> others = has_power_scale && !has_groups()
                                             ? std::vector<TrialStart>{{.bias = -TrialStart::away}}
                                         : has_minimum()        ? starts_with_minimum()
                                         : codes().is_integer() ? starts_of_integers()
                                                                : starts_of_uneven_codes();
  starts.insert(starts.end(), others.begin(), others.end());
  return starts;
}

std::vector<TrialStart> GroupFit::starts_of_integers() const {
  const int bits = format_.parts[part_codes].bits;
  // By how many codes the furthest element lies beyond the last.
  std::vector overshoots{0.5, -0.75, 1.0, -0.25, 0.25};
  if (bits > 4) overshoots = {-1, 0.5, -2, -3, 0.25, -0.25, -0.5, 0.75};
  if (!has_groups()) overshoots.resize(bits > 5 ? 1 : 2);
  std::vector<TrialStart> starts;
  starts.reserve(overshoots.size());
  for (const double overshoot : overshoots)
    starts.push_back({codes().largest() / (codes().largest() + overshoot)});
  return starts;
}

std::vector<TrialStart> GroupFit::starts_of_uneven_codes() const {
  // The furthest element goes near either end of the codes, or to a table's next entry.
  const double far = far_end(codes());
  std::vector levels{1.06 * far, 0.94 * far};
  if (flips()) levels.insert(levels.end(), {near_end(codes()), 1.06 * near_end(codes())});
  if (const std::vector<float>& table = codes().entries(); table.size() > 2)
    levels.push_back(far < 0 ? table[1] : table[table.size() - 2]);
  std::erase(levels, 0);
  std::vector<TrialStart> starts;
  starts.reserve(levels.size());
  for (const double level : levels) starts.push_back({far / level});
  return starts;
}

std::vector<TrialStart> GroupFit::starts_with_minimum() const {
  // By how many codes the least and the greatest element lie beyond the ends.
  std::vector<std::array<double, 2>> overshoots{{0.4, -0.2}, {0, 0.4},    {0.4, 0.4}, {-0.6, 0.2},
                                                {0.2, -0.6}, {-0.2, 0.2}, {0.4, 0.1}, {0.2, -0.2}};
  if (!has_groups()) overshoots.resize(2);
  const double steps = (1 << format_.parts[part_codes].bits) - 1;
  std::vector<TrialStart> starts;
  starts.reserve(overshoots.size());
  for (const auto& [below, above] : overshoots)
    starts.push_back({1 - (below + above) / steps, below * code_span() / steps});
  return starts;
}

GroupLine GroupFit::moved(const GroupLine& line, const Value& factor, const Value& shift,
                          const Value& bias, const BlockFrame& block) const {
  const Value low = offset_of(line) + line.scale * (shift + codes().lowest());
  const Value scale = rounded_scale(line.scale * factor, block, bias);
  return with_rounded_minimum(line_at(codes().lowest(), low, scale), block);
}

Value GroupFit::ideal_codes(const GroupElements& group, const GroupLine& line) const {
  const Value inverse = ratio_or_zero(1, line.scale);
  if (!has_minimum()) return group.centered * spread(inverse);
  return mul_add(group.centered, spread(inverse), spread((group.mean - offset_of(line)) * inverse));
}

std::pair<GroupLine, Value> GroupFit::refit(const GroupElements& group, const GroupLine& start,
                                            const BlockFrame& block) const {
  const Value values = codes().nearest(ideal_codes(group, start));
  const Value covariance = row_sum(group.centered * values);
  const Value squares = row_sum(values * values);
  // Codes that are all alike do not tell a slope.
  const auto slope = [&](const Value& rise, const Value& run) {
    return where(run > squares * 1e-6, rise / run, start.scale);
  };
  if (!has_minimum()) {
    const Value scale = rounded_scale(slope(covariance, squares), block);
    return {{scale, start.minimum}, scale * (scale * squares - 2 * covariance)};
  }
  const auto count = static_cast<double>(format_.group);
  const Value mean_value = row_sum(values) / count;
  const Value variance = squares - count * mean_value * mean_value;
  const auto through_mean = [&](const Value& scale) {
    return with_rounded_minimum(line_at(mean_value, group.mean, scale), block);
  };
  // The scale is refitted to the rounded minimum, and then the minimum to the rounded scale.
  const GroupLine first = through_mean(slope(covariance, variance));
  const Value run = has_zero_point() ? mean_value - first.minimum : mean_value;
  const Value rise = has_zero_point() ? group.mean : group.mean - offset_of(first);
  const GroupLine line = through_mean(
      rounded_scale(slope(covariance + count * rise * run, variance + count * run * run), block));
  const Value miss = offset_of(line) + line.scale * mean_value - group.mean;
  return {line, line.scale * (line.scale * variance - 2 * covariance) + count * miss * miss};
}

Value GroupFit::block_scale(const Value& scales, const BlockFrame& block) const {
  const NumberGrid& multiples = grids_[part_group_scales];
  const bool may_flip = flips() && grids_[part_scale].is_signed() && is_lopsided(multiples);
  const Value factor = shared_factor(scales, Extremes::of_row(scales), multiples, may_flip);
  return rounded_outwards(factor, grids_[part_scale], block.unit);
}

Value GroupFit::block_minimum(const Extremes& ranges, const BlockFrame& block) const {
  const NumberGrid& own = grids_[part_minimum];
  const Value unit = minimum_unit(block);
  if (!format_.has(part_group_minimums)) {
    const Extremes whole{-row_max(-ranges.low), row_max(ranges.high)};
    return own.nearest(line_across(whole).minimum * unit) / unit;
  }
  const NumberGrid& multiples = grids_[part_group_minimums];
  const double sign = own.is_signed() ? minimum_sign() : 1;
  const Value drops = line_across(ranges).minimum * sign;
  Extremes range = Extremes::of_row(drops);
  // If the groups can only move one way, those that must go down decide. A larger scale serves the
  // others.
  if (!multiples.is_signed()) range.low = where(range.high > 0, 0, range.low);
  const Value factor = shared_factor(drops, range, multiples, own.is_signed());
  return rounded_outwards(factor * sign, own, unit);
}

}  // namespace plait::detail
