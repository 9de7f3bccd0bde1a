// Resizing is separable: along one axis at a time, each new pixel is a weighted sum of a few old
// ones. The host works out which, and their weights.

#include <cmath>
#include <numeric>

#include "nn/checks.hpp"
#include "nn/cubic.hpp"
#include "nn/windows.hpp"
#include "ops/kit/formula.hpp"
#include "ops/kit/slabs.hpp"
#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/reduction.hpp"
#include "plait/resampling.hpp"

namespace plait::detail {
namespace {

enum class Filter : std::uint8_t { nearest, nearest_exact, area, linear, cubic };

/// The weights of neighbouring pixels from `first` on. Those past an edge stand for the edge's.
struct PixelMix {
  std::int64_t first;
  std::vector<double> weights{1};
};

/// How one axis is resized.
struct Resize {
  bool copies_pixels() const { return filter <= Filter::nearest_exact; }

  PixelMix mix(std::int64_t i) const {
    const auto at = static_cast<double>(i);
    if (copies_pixels()) {
      // In `float32`, whose roundings decide which pixel PyTorch takes on a boundary.
      const auto place = static_cast<float>(filter == Filter::nearest ? at : at + 0.5);
      return {static_cast<std::int64_t>(place * static_cast<float>(step))};
    }
    if (filter == Filter::area) {
      const std::int64_t first = i * from / to;
      const std::int64_t count = ceil_div((i + 1) * from, to) - first;
      return {first, std::vector(count, 1 / static_cast<double>(count))};
    }
    if (antialias) return widened_mix((at + 0.5) * step);
    const double source = align_corners ? at * step : (at + 0.5) * step - 0.5;
    const auto below = static_cast<std::int64_t>(std::floor(source));
    const double t = source - static_cast<double>(below);
    if (filter == Filter::linear) return {below, {1 - t, t}};
    return {below - 1,
            {cubic_far(t + 1, sharp_cubic), cubic_near(t, sharp_cubic),
             cubic_near(1 - t, sharp_cubic), cubic_far(2 - t, sharp_cubic)}};
  }

  /// Pillow's filters, which end at the edges and are then scaled to sum to 1.
  PixelMix widened_mix(double centre) const {
    const double width = std::max(step, 1.0);
    const double reach = filter == Filter::linear ? width : 2 * width;
    PixelMix result{std::max<std::int64_t>(std::llround(centre - reach), 0), {}};
    const auto end = std::min<std::int64_t>(std::llround(centre + reach), from);
    for (std::int64_t j = result.first; j < end; ++j) {
      const double distance = std::abs(static_cast<double>(j) + 0.5 - centre) / width;
      const double cubic =
          distance < 1 ? cubic_near(distance, -0.5) : cubic_far(std::min(distance, 2.0), -0.5);
      result.weights.push_back(filter == Filter::linear ? std::max(1 - distance, 0.0) : cubic);
    }
    const double total = std::reduce(result.weights.begin(), result.weights.end());
    for (double& weight : result.weights) weight /= total;
    return result;
  }

  int axis;
  std::int64_t from;
  std::int64_t to;
  /// The distance between new pixels, in old ones.
  double step;
  Filter filter;
  bool align_corners = false;
  bool antialias = false;
};

/// The places and weights of every new pixel, as [taps, pixels]. Spare taps have no weight.
struct TapTable {
  explicit TapTable(const Resize& resize) {
    for (std::int64_t i = 0; i < resize.to; ++i) {
      const PixelMix mix = resize.mix(i);
      count = std::max<std::int64_t>(count, std::ssize(mix.weights));
      places.resize(count * resize.to);
      weights.resize(count * resize.to);
      for (std::int64_t k = 0; k < std::ssize(mix.weights); ++k) {
        places[k * resize.to + i] = std::clamp<std::int64_t>(mix.first + k, 0, resize.from - 1);
        weights[k * resize.to + i] = mix.weights[k];
      }
    }
  }

  bool repeats_each(std::int64_t times) const {
    std::int64_t i = 0;
    return std::ranges::all_of(places, [&](std::int64_t place) { return place == i++ / times; });
  }

  std::int64_t count = 0;
  std::vector<std::int64_t> places;
  std::vector<double> weights;
};

/// Mixed pixels are in the compute type.
Tensor resized(const Tensor& x, const Resize& resize) {
  // A pixel without weight spreads no infinity.
  static const Formula term("interpolate", [](Value pixel, Value weight) {
    return where(weight == 0, 0, widen(pixel)) * weight;
  });
  const int axis = resize.axis;
  if (resize.filter == Filter::area && resize.from % resize.to == 0) {
    Shape cut = x.shape();
    cut[axis] = resize.from / resize.to;
    cut.insert(cut.begin() + axis, resize.to);
    return mean(x.astype(compute_type(x.dtype()), {.copy = false}).reshape(cut),
                {.axis = axis + 1});
  }
  const TapTable taps(resize);
  const std::int64_t times = resize.to / resize.from;
  if (resize.copies_pixels() && resize.to % resize.from == 0 && taps.repeats_each(times))
    return repeat(x, times, {axis});
  const Tensor places = asarray(taps.places, {.device = x.device()});
  if (resize.copies_pixels()) return take(x, places, {axis});
  const Shape table{taps.count, resize.to};
  const Tensor pixels = take(x, places.reshape(table), {axis});
  const Tensor weights = asarray(taps.weights, {compute_type(x.dtype()), x.device()})
                             .reshape(joined(table, Shape(x.ndim() - 1 - axis, 1)));
  return term.bind(pixels, weights)
      .reduce(Combine::add, AxisSet(axis, pixels.ndim(), "interpolate"), false);
}

Tensor resized(const Tensor& x, std::vector<Resize> resizes, const char* function) {
  Shape shape = x.shape();
  for (const Resize& resize : resizes) shape[resize.axis] = resize.to;
  check_shape(shape, function);
  // Gathering along an inner axis is the slowest, so it is done while the image is smallest.
  const auto turn = [](const Resize& r) { return r.to < r.from ? r.axis : 2 * max_rank - r.axis; };
  std::ranges::sort(resizes, {}, turn);
  std::erase_if(resizes, [](const Resize& r) { return r.to == r.from && r.step == 1; });
  if (resizes.empty()) return x.copy();
  const auto in_turn = [&](const Tensor& images) {
    Tensor result = images;
    for (const Resize& resize : resizes) result = resized(result, resize);
    return result.astype(x.dtype(), {.copy = false});
  };
  if (resizes[0].filter < Filter::linear || x.size() == 0 || !x.is_contiguous()) return in_turn(x);
  // The gathered taps are several times as large as the images.
  const std::int64_t count = x.shape(0) * x.shape(1);
  const Tensor planes = x.reshape(joined({count, 1}, sublist(x.shape(), 2)));
  const std::int64_t bytes = std::max(element_count(shape), x.size()) / count * 4 * sizeof(float);
  return by_slabs(x.device(), count, bytes,
                  [&](std::int64_t first, std::int64_t length) {
                    return in_turn(narrow(planes, 0, first, length));
                  })
      .reshape(shape);
}

Filter filter_named(std::string_view mode, int axes, const char* function) {
  if (mode == "nearest") return Filter::nearest;
  if (mode == "nearest-exact") return Filter::nearest_exact;
  if (mode == "area") return Filter::area;
  if (mode == "bicubic") return Filter::cubic;
  if (mode == "linear" || (mode == "bilinear" && axes == 2) || (mode == "trilinear" && axes == 3))
    return Filter::linear;
  fail<ValueError>(function, "the mode is \"", mode, "\" for ", axes,
                   " axes of space; there are nearest, nearest-exact, area, bicubic, linear, "
                   "bilinear for 2 and trilinear for 3");
}

Dims scaled_sizes(const Dims& sizes, const std::vector<double>& factors, const char* function) {
  if (factors.size() != 1 && factors.size() != sizes.size())
    fail<ValueError>(function, factors.size(), " scale factors do not fit the sizes ", sizes);
  Dims scaled;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const double factor = factors[i % factors.size()];
    const double size = static_cast<double>(sizes[i]) * factor;
    if (!(size >= 1 && size <= INT32_MAX))
      fail<ValueError>(function, "the scale factor ", factor, " makes ", size, " pixels of ",
                       sizes[i]);
    scaled.push_back(static_cast<std::int64_t>(size));
  }
  return scaled;
}

double ratio(std::int64_t a, std::int64_t b) {
  return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0;
}

}  // namespace
}  // namespace plait::detail

namespace plait::nn {

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  using namespace detail;
  constexpr const char* function = "interpolate";
  const Dims from = sublist(x.shape(), 2);
  if (x.ndim() < 3 || element_count(from) == 0)
    fail<ValueError>(function, "x is ", x.shape(),
                     " but must be [batch, channels, ...], with pixels");
  const std::vector<double>& factors = options.scale_factor;
  if (options.size.has_value() != factors.empty())
    fail<ValueError>(function, "exactly one of size and scale_factor must be given");
  const Filter filter = filter_named(options.mode, x.ndim() - 2, function);
  if (filter > Filter::nearest_exact) require_floating(x, "x", function);
  if (filter < Filter::linear && (options.align_corners || options.antialias))
    fail<ValueError>(function, "the mode ", options.mode, " takes no align_corners or antialias");
  const Dims to = options.size
                      ? expanded_sizes(*options.size, from.size(), from.size(), 1, "size", function)
                      : scaled_sizes(from, factors, function);
  std::vector<Resize> resizes;
  for (int i = 0; i < std::ssize(from); ++i) {
    double step = options.size ? ratio(from[i], to[i]) : 1 / factors[i % factors.size()];
    if (options.align_corners) step = ratio(from[i] - 1, to[i] - 1);
    resizes.push_back(
        {i + 2, from[i], to[i], step, filter, options.align_corners, options.antialias});
  }
  return resized(x, resizes, function);
}

Tensor adaptive_avg_pool2d(const Tensor& x, const Dims& output_size) {
  using namespace detail;
  constexpr const char* function = "adaptive_avg_pool2d";
  require_floating(x, "x", function);
  check_image(x.shape(), 2, function);
  const Dims to = expanded_sizes(output_size, 2, 2, 1, "output_size", function);
  if (to == Dims{1, 1}) return mean(x, {.axis = {-2, -1}, .keepdims = true});
  const auto along = [&](int i) {
    const std::int64_t from = x.shape(i - 2);
    return Resize{x.ndim() + i - 2, from, to[i], ratio(from, to[i]), Filter::area};
  };
  return resized(x, {along(0), along(1)}, function);
}

}  // namespace plait::nn
