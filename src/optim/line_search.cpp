#include "optim/line_search.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace plait::detail {
namespace {

/// The minimum within [low, high] of the cubic through two points, or else the middle.
double cubic_minimum(const LinePoint& a, const LinePoint& b, double low, double high) {
  const auto& [left, right] = a.length <= b.length ? std::tie(a, b) : std::tie(b, a);
  const double width = right.length - left.length;
  const double mix = left.slope + right.slope - 3 * (right.loss - left.loss) / width;
  const double root = std::sqrt(mix * mix - left.slope * right.slope);
  const double place =
      right.length - width * (right.slope + root - mix) / (right.slope - left.slope + 2 * root);
  return std::isnan(place) ? (low + high) / 2 : std::min(std::max(place, low), high);
}

class WolfeConditions {
 public:
  explicit WolfeConditions(const LinePoint& origin) : loss_(origin.loss), slope_(origin.slope) {}

  /// False for a loss of NaN, so that the search retreats from it.
  bool has_descended(const LinePoint& x) const {
    return x.loss <= loss_ + 1e-4 * x.length * slope_;
  }
  bool is_flat(const LinePoint& x) const { return std::abs(x.slope) <= -0.9 * slope_; }

 private:
  double loss_;
  double slope_;
};

}  // namespace

LinePoint strong_wolfe(const std::function<LinePoint(double)>& evaluate, const LinePoint& origin,
                       double first_length, double resolution, std::int64_t most_trials) {
  const WolfeConditions wolfe(origin);
  LinePoint best = origin;
  LinePoint other = evaluate(first_length);
  std::int64_t trials = 0;
  for (; trials < most_trials; ++trials) {
    if (!wolfe.has_descended(other) || (trials > 1 && other.loss >= best.loss)) break;
    if (wolfe.is_flat(other)) return other;
    if (other.slope >= 0) break;
    const double next = cubic_minimum(
        best, other, other.length + 0.01 * (other.length - best.length), 10 * other.length);
    best = std::exchange(other, evaluate(next));
  }
  if (other.loss < best.loss) std::swap(best, other);

  for (bool was_near_end = false; trials < most_trials; ++trials) {
    const double low = std::min(best.length, other.length);
    const double high = std::max(best.length, other.length);
    if (high - low < resolution) break;
    double length = cubic_minimum(best, other, low, high);
    // One trial may lie near an end of the bracket, but not two in a row, or it would hardly
    // shrink.
    const double margin = 0.1 * (high - low);
    const bool is_near_end = std::min(high - length, length - low) < margin;
    const bool is_moved = is_near_end && (was_near_end || length <= low || length >= high);
    if (is_moved) length = std::clamp(length, low + margin, high - margin);
    was_near_end = is_near_end && !is_moved;

    LinePoint trial = evaluate(length);
    if (!wolfe.has_descended(trial) || trial.loss >= best.loss) {
      other = std::move(trial);
      if (other.loss < best.loss) std::swap(best, other);
      continue;
    }
    if (wolfe.is_flat(trial)) return trial;
    if (trial.slope * (other.length - best.length) >= 0) other = best;
    best = std::move(trial);
  }
  return best;
}

}  // namespace plait::detail
