// Distances come from the differences of coordinates, not from products, which cancel for nearby
// points. The common ones run on a product's kernel, and the others are a reduction of a formula,
// whose terms are not stored.

#include <cmath>
#include <limits>

#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "ops/reductions/offsets.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/products.hpp"
#include "plait/scan.hpp"
#include "plait/spatial.hpp"
#include "primitives/backend.hpp"
#include "primitives/matmul.hpp"

namespace plait::spatial {

using detail::Combine;
using detail::fail;
using detail::Flags;
using detail::Formula;
using detail::Node;
using detail::SemiringMatmul;
using detail::Value;

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Every pair of a point of one set and a point of another.
struct Pairs {
  /// Combines a formula of two coordinates, their weight and `more` over the coordinates, keeping
  /// that axis.
  template <class... More>
  Tensor reduce(Combine combine, const Formula& term, const More&... more) const {
    // A CPU's vectors then run along the points, in the sum and in both gradients.
    const bool has_many = detail::array_of(second).runtime().is_host() && second.shape(-2) >= 16;
    const Tensor others = has_many ? second.mT().contiguous().mT() : second;
    const detail::MapCall terms = term.bind(first, others, weights, more...);
    const detail::AxisSet coordinates(-1, static_cast<int>(terms.map.shape.size()), "cdist");
    return terms.reduce(first.shape(-1) > 0 ? combine : Combine::add, coordinates, true);
  }

  /// [..., M, 1, K] and [..., 1, N, K].
  Tensor first;
  Tensor second;
  /// [K], in the type that distances are computed in.
  Tensor weights;
  double p;
  /// If not, the weights are ones.
  bool has_weights = true;
};

using Gap = SemiringMatmul::Gap;

/// The derivatives of sums of squared gaps between `float32` points, as products. Those would
/// cancel for nearby points, but not in `float64`.
const struct SquaredGapRules final : detail::Rules {
  void save(Node& node) const override {
    node.save_input(0);
    node.save_input(1);
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    static const Formula pull("cdist", [](Value point, Value total, Value others) {
      return cast(2 * (point * total - others), point.dtype());
    });
    const Tensor a = node.input(0), b = node.input(1);
    const Tensor shares = cotangents[0].astype(float64, {.copy = false});
    Tensors result(2);
    if (wanted[0]) {
      const Tensor totals = shares.sum({.axis = -1, .keepdims = true});
      result[0] = detail::sum_to_shape(pull(a, totals, matmul(shares, b.mT())), a.shape());
    }
    if (wanted[1]) {
      const Tensor totals = shares.sum({.axis = -2, .keepdims = true});
      result[1] = detail::sum_to_shape(pull(b, totals, matmul(a.mT(), shares)), b.shape());
    }
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Tensors filled = or_zeros(node, tangents);
    const Tensor a = node.input(0).astype(float64), b = node.input(1).astype(float64);
    const Tensor da = filled[0].astype(float64), db = filled[1].astype(float64);
    const Tensor own =
        (a * da).sum({.axis = -1, .keepdims = true}) + (b * db).sum({.axis = -2, .keepdims = true});
    return {(2 * (own - matmul(da, b) - matmul(a, db))).astype(node.input_spec(0).dtype)};
  }
} squared_gap_rules;

/// As `Pairs::reduce`, on a product's kernel and in `dtype`, if that suits the pairs.
std::optional<Tensor> tiled(const Pairs& pairs, Combine combine, Gap gap, DType dtype) {
  constexpr std::int64_t least_points = 8;
  // Longer sums would round more than a reduction's trees do.
  constexpr std::int64_t most_coordinates = 4096;
  const auto& [first, second, weights, p, has_weights] = pairs;
  const SemiringMatmul product("cdist", combine, gap);
  const bool has_rules = gap == Gap::squared && weights.dtype() == float32;
  if (has_weights || !first.dtype().is_floating() || !second.dtype().is_floating() ||
      std::min(first.shape(-3), second.shape(-2)) < least_points || weights.size() == 0 ||
      weights.size() > most_coordinates || !has_kernel(first.device(), product) ||
      (!has_rules && detail::is_tracked({&first, &second}))) {
    return std::nullopt;
  }
  const Tensor a = squeeze(first, -2).astype(dtype, {.copy = false});
  const Tensor b = squeeze(second, -3).astype(dtype, {.copy = false}).mT();
  return expand_dims(dispatch(product, has_rules ? squared_gap_rules : detail::no_rules, {&a, &b}),
                     -1);
}

/// |a - b|, or 0 for a coordinate without weight.
Value gap(const Value& a, const Value& b, const Value& weight) {
  return where(weight == 0, 0, abs(difference(a, b, weight.dtype())));
}

/// x to a positive power, with a gradient of 0 at 0.
Value flat_power(const Value& x, const Value& exponent) {
  return where(x == 0, 0, pow(where(x == 0, 1, x), exponent));
}

/// A scale to divide by, given the largest magnitude.
Value usable_scale(const Value& largest) {
  return where((largest > 0) & (largest < infinity), largest, 1);
}

Tensor sqeuclidean(const Pairs& pairs) {
  static const Formula term("cdist", [](Value a, Value b, Value weight) {
    const Value step = difference(a, b, weight.dtype());
    return step * step * weight;
  });
  if (auto sums = tiled(pairs, Combine::add, Gap::squared, pairs.weights.dtype())) return *sums;
  return pairs.reduce(Combine::add, term);
}

Tensor cityblock(const Pairs& pairs) {
  static const Formula term("cdist", [](Value a, Value b, Value weight) {
    return abs(difference(a, b, weight.dtype())) * weight;
  });
  if (auto sums = tiled(pairs, Combine::add, Gap::absolute, pairs.weights.dtype())) return *sums;
  return pairs.reduce(Combine::add, term);
}

Tensor largest_gap(const Pairs& pairs) {
  static const Formula term("cdist",
                            [](Value a, Value b, Value weight) { return gap(a, b, weight); });
  const auto scope = no_grad();
  if (auto gaps = tiled(pairs, Combine::maximum, Gap::absolute, pairs.weights.dtype()))
    return *gaps;
  return pairs.reduce(Combine::maximum, term);
}

/// Whether the coordinates are seen to be of such a size that no difference's square leaves the
/// range.
bool has_ordinary_coordinates(const Pairs& pairs) {
  static const Formula is_ordinary("cdist", [](Value x, Value weight) {
    const FloatInfo limits = finfo(weight.dtype());
    const Value size = abs(convert(x, weight.dtype()));
    return (size == 0) | ((size > 2 * std::sqrt(limits.smallest_normal) / limits.eps) &
                          (size < std::sqrt(limits.max) * 0x1p-16));
  });
  const auto holds_for = [&](const Tensor& points) {
    return is_ordinary(points, pairs.weights.dtype()).all().item<bool>();
  };
  return detail::can_read_values(pairs.first) && holds_for(pairs.first) && holds_for(pairs.second);
}

Tensor euclidean(const Pairs& pairs) {
  static const Formula unit_of("cdist", detail::unit_for);
  static const Formula term("cdist", [](Value a, Value b, Value weight, Value unit) {
    const Value step = difference(a, b, weight.dtype()) / where(weight == 0, 1, unit);
    return step * step * weight;
  });
  static const Formula root("cdist", [](Value total, Value unit) {
    return where(total == 0, 0, sqrt(where(total == 0, 1, total)) * unit);
  });
  if (has_ordinary_coordinates(pairs)) return root(sqeuclidean(pairs), 1);
  // No square of a gap between `float32` numbers leaves the range of `float64`.
  if (pairs.weights.dtype() == float32) {
    if (auto sums = tiled(pairs, Combine::add, Gap::squared, float64)) return root(*sums, 1);
  }
  const Tensor units = unit_of(largest_gap(pairs));
  return root(pairs.reduce(Combine::add, term, units), units);
}

// The gradient of a maximum stores its terms, so it is taken from the mean of the tied gaps.
Tensor chebyshev(const Pairs& pairs) {
  static const Formula is_tied("cdist", [](Value a, Value b, Value weight, Value largest) {
    return convert(~(gap(a, b, weight) < largest), weight.dtype());
  });
  static const Formula share(
      "cdist", [](Value a, Value b, Value weight, Value largest, Value ties) {
        return where(gap(a, b, weight) < largest, 0, gap(a, b, weight) / ties);
      });
  static const Formula with_gradient("cdist", [](Value largest, Value mean) {
    return where(largest < infinity, largest + (mean - stop_gradient(mean)), mean);
  });
  Tensor largest = largest_gap(pairs);
  if (!detail::is_tracked({&pairs.first, &pairs.second, &pairs.weights})) return largest;
  const Tensor ties = pairs.reduce(Combine::add, is_tied, largest).detach();
  return with_gradient(largest, pairs.reduce(Combine::add, share, largest, ties));
}

// The gaps are in units of the largest, so that a high power neither overflows nor vanishes.
Tensor minkowski(const Pairs& pairs) {
  static const Formula term("cdist", [](Value a, Value b, Value weight, Value largest, Value p) {
    return flat_power(gap(a, b, weight) / usable_scale(largest), p) * weight;
  });
  static const Formula root("cdist", [](Value total, Value largest, Value exponent) {
    return flat_power(total, exponent) * usable_scale(largest);
  });
  if (pairs.p == 1) return cityblock(pairs);
  if (pairs.p == 2) return euclidean(pairs);
  if (pairs.p == infinity) return chebyshev(pairs);
  const Tensor largest = largest_gap(pairs);
  return root(pairs.reduce(Combine::add, term, largest, pairs.p), largest, 1 / pairs.p);
}

Tensor weighted_sum(const Tensor& points, const Tensor& weights) {
  return (points * weights).sum({.axis = -1, .keepdims = true});
}

// 1 - cos is half the squared distance between the directions.
Tensor cosine(const Pairs& pairs) {
  const auto directions = [&](const Tensor& given) {
    const Tensor points = given.astype(pairs.weights.dtype(), {.copy = false});
    const Tensor scaled = points / abs(points.detach()).max({.axis = -1, .keepdims = true});
    return scaled / sqrt(weighted_sum(square(scaled), pairs.weights));
  };
  if (pairs.weights.size() == 0) return sqeuclidean(pairs) / 0;  // No direction, as at the origin.
  return sqeuclidean({directions(pairs.first), directions(pairs.second), pairs.weights, 2,
                      pairs.has_weights}) /
         2;
}

Tensor correlation(const Pairs& pairs) {
  const auto less_mean = [&](const Tensor& points) {
    return points - weighted_sum(points, pairs.weights) / pairs.weights.sum();
  };
  const auto centred = [&](const Tensor& points) {
    return less_mean(detail::RowOffsets(points, pairs.weights).values);
  };
  return cosine({centred(pairs.first), centred(pairs.second), pairs.weights, 2, pairs.has_weights});
}

Tensor hamming(const Pairs& pairs) {
  static const Formula term(
      "cdist", [](Value a, Value b, Value weight) { return where(a != b, weight, 0); });
  return pairs.reduce(Combine::add, term) / pairs.weights.sum();
}

Tensor jaccard(const Pairs& pairs) {
  static const Formula in_one("cdist", [](Value a, Value b, Value weight) {
    return where((a != 0) ^ (b != 0), weight, 0);
  });
  static const Formula in_either("cdist", [](Value a, Value b, Value weight) {
    return where((a != 0) | (b != 0), weight, 0);
  });
  static const Formula ratio(
      "cdist", [](Value part, Value whole) { return part / where(whole == 0, 1, whole); });
  return ratio(pairs.reduce(Combine::add, in_one), pairs.reduce(Combine::add, in_either));
}

struct Metric {
  std::string_view name;
  Tensor (*distances)(const Pairs&);
};

constexpr std::array metrics{
    Metric{"euclidean", euclidean},     Metric{"sqeuclidean", sqeuclidean},
    Metric{"cityblock", cityblock},     Metric{"chebyshev", chebyshev},
    Metric{"minkowski", minkowski},     Metric{"cosine", cosine},
    Metric{"correlation", correlation}, Metric{"hamming", hamming},
    Metric{"jaccard", jaccard},
};

const Metric& metric_for(const DistanceOptions& options, const char* function) {
  const auto* found = std::ranges::find(metrics, options.metric, &Metric::name);
  if (found == metrics.end()) {
    std::string known;
    for (const Metric& metric : metrics) known += detail::text(' ', metric.name);
    fail<ValueError>(function, "the metric \"", options.metric, "\" is unknown; there are", known);
  }
  if (options.p && found->distances != minkowski) {
    fail<ValueError>(function, "the metric \"", options.metric, "\" takes no p");
  }
  if (options.p && (*options.p <= 0 || std::isnan(*options.p))) {
    fail<ValueError>(function, "p is ", *options.p, " but must be positive");
  }
  return *found;
}

/// `refusal` is the message for a negative weight.
Tensor all_distances(const Tensor& x1, const Tensor& x2, const DistanceOptions& options,
                     const char* function, const char* refusal) {
  const Metric& metric = metric_for(options, function);
  const DType dtype = detail::inexact_type(detail::promote(x1.dtype(), x2.dtype(), function));
  if (dtype.is_complex() || (options.w && options.w->dtype().is_complex())) {
    fail<TypeError>(function, "not defined for complex numbers");
  }
  const Shape coordinates{x1.shape(-1)};
  if (options.w && options.w->shape() != coordinates) {
    fail<ValueError>(function, "w is ", options.w->shape(), " but must be ", coordinates);
  }
  if (options.w) detail::require_all(~(*options.w < 0), refusal);
  const DType wide = detail::compute_type(dtype);
  const Tensor weights =
      options.w ? options.w->astype(wide, {.copy = false}) : ones(coordinates, {wide, x1.device()});
  const Pairs pairs{expand_dims(x1, -2), expand_dims(x2, -3), weights, options.p.value_or(2),
                    options.w.has_value()};
  return squeeze(metric.distances(pairs), -1).astype(dtype, {.copy = false});
}

/// The elements above the diagonal of a square matrix, row by row.
Tensor condensed(const Tensor& matrix, const char* function) {
  // Each position is 1 after the one before, but a row's first also passes the lower triangle.
  static const Formula row_start("squareform", [](Value row, Value n) {
    return detail::Values{(row * (2 * n - 1 - row)) >> 1, where(row == 0, 1, row + 2)};
  });
  const std::int64_t n = matrix.shape(0);
  const TensorOptions there{int64, matrix.device()};
  const Tensors starts =
      row_start.bind(arange(std::max<std::int64_t>(n - 1, 0), there), n).run_all();
  const Tensor steps = ones({n * (n - 1) / 2}, there);
  steps.set(starts[0], starts[1]);
  const Tensor elements = matrix.flatten();
  return gather(elements, detail::select_on_axis(elements, cumulative_sum(steps), 0, function));
}

/// The symmetric matrix with zeros on its diagonal that `condensed` turns into the vector.
Tensor expanded(const Tensor& vector) {
  static const Formula source("squareform", [](Value i, Value j, Value n) {
    const Value row = minimum(i, j);
    return where(i == j, 0, ((row * (2 * n - row - 3)) >> 1) + maximum(i, j));
  });
  const std::int64_t n = std::llround((1 + std::sqrt(1 + 8.0 * vector.size())) / 2);
  if (n * (n - 1) / 2 != vector.size()) {
    fail<ValueError>("squareform", "no number of points has ", vector.size(), " pairs");
  }
  const Tensor points = arange(n, {.device = vector.device()});
  const Tensor after_zero = pad(vector, {1, 0});
  return gather(after_zero,
                detail::select_on_axis(after_zero, source(expand_dims(points, 1), points, n), 0,
                                       "squareform"));
}

}  // namespace

Tensor cdist(const Tensor& x1, const Tensor& x2, const DistanceOptions& options) {
  if (x1.ndim() < 2 || x2.ndim() < 2 || x1.shape(-1) != x2.shape(-1)) {
    fail<ValueError>("cdist", "x1 is ", x1.shape(), " and x2 is ", x2.shape(),
                     ", but they must be matrices with equally many columns");
  }
  detail::broadcast(detail::sublist(x1.shape(), 0, -2), detail::sublist(x2.shape(), 0, -2),
                    "cdist");
  return all_distances(x1, x2, options, "cdist", "cdist: weights cannot be negative");
}

Tensor pdist(const Tensor& x, const DistanceOptions& options) {
  if (x.ndim() != 2) fail<ValueError>("pdist", "x is ", x.shape(), " but must be a matrix");
  return condensed(all_distances(x, x, options, "pdist", "pdist: weights cannot be negative"),
                   "pdist");
}

Tensor squareform(const Tensor& x, SquareformOptions options) {
  constexpr const char* function = "squareform";
  if (x.ndim() != 1 && (x.ndim() != 2 || x.shape(0) != x.shape(1))) {
    fail<ValueError>(function, "x is ", x.shape(), " but must be a vector or a square matrix");
  }
  const char* direction = x.ndim() == 1 ? "tomatrix" : "tovector";
  if (options.force != "no" && options.force != direction) {
    fail<ValueError>(function, "force is \"", options.force, "\", but for ", x.shape(),
                     " it must be no or ", direction);
  }
  if (x.ndim() == 1) return expanded(x);
  if (options.checks) {
    detail::require_all(x == x.T(), "squareform: the matrix is not symmetric");
    detail::require_all(diag(x) == 0, "squareform: the matrix has a nonzero diagonal");
  }
  return condensed(x, function);
}

}  // namespace plait::spatial
