#include "plait/pooling.hpp"

#include <utility>

#include "nn/checks.hpp"
#include "nn/coverage.hpp"
#include "nn/windows.hpp"
#include "ops/kit/formula.hpp"
#include "ops/kit/rules.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"

namespace plait::nn {

using detail::Array;
using detail::Combine;
using detail::fail;
using detail::Formula;
using detail::Node;
using detail::Value;
using detail::Windows;

namespace {

detail::AxisSet taps_of(const Windows& windows, int rank) {
  return {windows.tap_axes(), rank, "pool"};
}

/// The sum, in the compute type, or the maximum of each window of a padded tensor. It runs as a
/// `Reduce` of a view, but the gradient of that would be as large as all the windows.
struct Pool final : detail::RecordedStep<Pool> {
  Pool(const char* function, Windows where, Combine how)
      : RecordedStep(function), windows(std::move(where)), combine(how) {}

  Tensor of(const Tensor& padded, const detail::Rules& rules) const {
    const Tensor taps = windows.of(padded.detach());
    const DType dtype = combine == Combine::add ? detail::compute_type(taps.dtype()) : taps.dtype();
    const detail::Map terms(function(), detail::cast_program(taps.dtype(), dtype), taps.shape());
    Tensor pooled =
        detail::MapCall{terms, {&taps}}.reduce(combine, taps_of(windows, taps.ndim()), false);
    if (detail::is_tracked({&padded}) && dtype.is_inexact())
      record(*this, rules, {&padded}, {&pooled, 1});
    return pooled;
  }

  Windows windows;
  Combine combine;
};

/// The gradient of a pool's input, from `term`, which gives that of a block of taps.
template <class Term>
Tensor add_up_taps(const Node& node, Device device, const Term& term) {
  const Windows& windows = node.primitive<Pool>().windows;
  const Array& input = node.input_spec(0);
  const Tensor gradient = zeros(input.shape, {detail::compute_type(input.dtype), device});
  for (const Index& block : windows.blocks()) windows.of(gradient)[block] += term(block);
  return gradient.astype(input.dtype, {.copy = false});
}

Tensor for_each_tap(const Node& node, const Tensor& pooled) {
  return expand_dims(pooled, node.primitive<Pool>().windows.tap_axes());
}

const struct SumPoolRules final : detail::Rules {
  Tensors vjp(const Node& node, const Tensors& cotangents,
              const detail::Flags& /*wanted*/) const override {
    Tensor cotangent = for_each_tap(node, cotangents[0]);
    return {
        add_up_taps(node, cotangent.device(), [&](const Index& /*block*/) { return cotangent; })};
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return {node.primitive<Pool>().of(tangents[0], *this)};
  }
} sum_pool_rules;

bool is_on_cpu(const Tensor& x) { return x.device() == Device(); }

/// The taps of a recorded max pool, and how many in each window tie for its maximum.
struct Ties {
  explicit Ties(const Node& node) : best(for_each_tap(node, node.output(0).detach())) {
    const Windows& windows = node.primitive<Pool>().windows;
    taps = windows.of(node.input(0).detach());
    inside = windows.of(windows.padded(ones(windows.sizes(), {bool_, best.device()}), false));
    // A CPU's vectors are better filled along a row of windows, and a GPU wants few passes.
    for (const Index& block : is_on_cpu(best) ? windows.blocks() : std::vector{Index(ellipsis)}) {
      count = detail::add_defined(count,
                                  if_tied()
                                      .bind(taps[block], inside[block], best, 1)
                                      .reduce(Combine::add, taps_of(windows, taps.ndim()), true));
    }
    count = maximum(count, 1);  // A dilated window may hold only padding.
  }

  /// An amount for a tap that is the maximum, and 0 for others.
  static const Formula& if_tied() {
    static const Formula formula(
        "max_pool", [](Value tap, Value is_inside, Value largest, Value amount) {
          return where(is_inside & ((tap == largest) | isnan(tap)),
                       convert(amount, detail::compute_type(tap.dtype())), 0);
        });
    return formula;
  }

  Tensor best;
  Tensor taps;
  Tensor inside;
  Tensor count;
};

/// Whether the windows lie side by side without padding, and have few taps.
bool are_small_tiles(const Windows& windows) {
  constexpr std::int64_t most_taps = 9;
  std::int64_t taps = 1;
  for (const detail::AxisWindows& axis : windows.axes) {
    taps *= axis.kernel;
    if (taps > most_taps || axis.stride != axis.kernel || axis.dilation != 1 ||
        axis.padded_size() + axis.overhang != axis.size) {
      return false;
    }
  }
  return true;
}

/// From the maximum, its cotangent and each tap of a window, each tap's gradient.
detail::Values shares_of_taps(const detail::Values& given) {
  const DType dtype = detail::compute_type(given[0].dtype());
  const auto taps = std::span(given).subspan(2);
  const auto is_tied = [&](const Value& tap) { return (tap == given[0]) | isnan(tap); };
  Value count = convert(is_tied(taps[0]), dtype);
  for (const Value& tap : taps.subspan(1)) count = count + convert(is_tied(tap), dtype);
  const Value share = convert(given[1], dtype) / count;
  detail::Values shares;
  for (const Value& tap : taps) shares.push_back(cast(where(is_tied(tap), share, 0), tap.dtype()));
  return shares;
}

/// The gradient of a max pool over small tiles, in one pass that is not recorded.
Tensor tiled_gradient(const Node& node, const Tensor& cotangent) {
  static const Formula formula("max_pool", &shares_of_taps);
  const Windows& windows = node.primitive<Pool>().windows;
  const Tensor x = node.input(0).detach();
  const Tensor best = node.output(0).detach();
  const auto each_tap = [&](const Tensor& whole) {
    Tensors taps{windows.of(whole)};
    for (std::size_t axis = 0; axis < windows.axes.size(); ++axis) {
      for (const Tensor& part : std::exchange(taps, {}))
        std::ranges::move(unstack(part, {.axis = x.ndim()}), std::back_inserter(taps));
    }
    return taps;
  };
  const Tensors taps = each_tap(x);
  const bool is_covered = std::ssize(taps) * best.size() == x.size();
  const TensorOptions like{x.dtype(), x.device()};
  Tensor gradient = is_covered ? empty(x.shape(), like) : zeros(x.shape(), like);
  std::vector<detail::Argument> arguments{best, cotangent};
  arguments.insert(arguments.end(), taps.begin(), taps.end());
  formula.bind_all(arguments).run_into(each_tap(gradient));
  return gradient;
}

const struct MaxPoolRules final : detail::Rules {
  void save(Node& node) const override {
    node.save_input(0);
    node.save_outputs();
  }

  Tensors vjp(const Node& node, const Tensors& cotangents,
              const detail::Flags& /*wanted*/) const override {
    const Windows& windows = node.primitive<Pool>().windows;
    if (are_small_tiles(windows) && !detail::is_tracked({cotangents.data()}))
      return {tiled_gradient(node, cotangents[0])};
    const Ties ties(node);
    const Tensor share = for_each_tap(node, cotangents[0]) / ties.count;
    if (!is_on_cpu(share) && detail::Coverage::is_thin(windows)) {
      // Each element collects its shares, in one pass.
      const detail::Coverage cover(windows);
      const Tensor x = node.input(0).detach();
      const Dims taps = windows.tap_axes();
      const Tensor elements = cover.elements(x);
      return {cover.joined(
          Ties::if_tied()
              .bind(elements, cover.is_tap(x.device()), cover.of_windows(squeeze(ties.best, taps)),
                    cover.of_windows(squeeze(share, taps)))
              .reduce(Combine::add, taps_of(windows, elements.ndim()), false, x.dtype()))};
    }
    return {add_up_taps(node, share.device(), [&](const Index& block) {
      return Ties::if_tied()(ties.taps[block], ties.inside[block], ties.best, share);
    })};
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Ties ties(node);
    const Windows& windows = node.primitive<Pool>().windows;
    const Tensor tap_tangents = windows.of(tangents[0]);
    const Tensor totals = Ties::if_tied()
                              .bind(ties.taps, ties.inside, ties.best, tap_tangents)
                              .reduce(Combine::add, taps_of(windows, tap_tangents.ndim()), true);
    return {squeeze(totals / ties.count, windows.tap_axes())
                .astype(tap_tangents.dtype(), {.copy = false})};
  }
} max_pool_rules;

Windows pooling_windows(const Tensor& x, int count, const Dims& kernel_size,
                        const MaxPoolOptions& options, const char* function) {
  Windows windows(x.shape(), count, kernel_size, options, function);
  for (const detail::AxisWindows& axis : windows.axes) {
    if (std::max(axis.before, axis.after) >= axis.span()) {
      fail<ValueError>(function, "the padding ", options.padding,
                       " must be less than a window's span, ", axis.span());
    }
  }
  return windows;
}

Tensor window_sums(const Tensor& x, const Windows& windows, const char* function) {
  return Pool(function, windows, Combine::add).of(windows.padded(x, 0), sum_pool_rules);
}

/// How many elements each window holds.
Tensor window_sizes(Windows windows, bool with_padding, const TensorOptions& options,
                    const char* function) {
  for (detail::AxisWindows& axis : windows.axes) {
    if (!with_padding) continue;
    axis.size = axis.padded_size();
    axis.before = axis.after = 0;
  }
  return window_sums(ones(windows.sizes(), options), windows, function);
}

Tensor max_pool(const Tensor& x, int count, const Dims& kernel_size, const MaxPoolOptions& options,
                const char* function) {
  detail::require_real(x, function);
  const Windows windows = pooling_windows(x, count, kernel_size, options, function);
  const Tensor padded =
      windows.padded(x, x.dtype() == bool_ ? Scalar(false) : identity_of(Combine::maximum));
  return Pool(function, windows, Combine::maximum).of(padded, max_pool_rules);
}

Tensor avg_pool(const Tensor& x, int count, const Dims& kernel_size, const AvgPoolOptions& options,
                const char* function) {
  static const Formula divided(
      "avg_pool", [](Value total, Value size, Value to) { return cast(total / size, to.dtype()); });
  detail::require_floating(x, "x", function);
  if (options.divisor_override == 0) fail<ValueError>(function, "divisor_override cannot be 0");
  const Windows windows = pooling_windows(
      x, count, kernel_size,
      {.stride = options.stride, .padding = options.padding, .ceil_mode = options.ceil_mode},
      function);
  const Tensor totals = window_sums(x, windows, function);
  if (options.divisor_override) return divided(totals, *options.divisor_override, x.dtype());
  return divided(
      totals,
      window_sizes(windows, options.count_include_pad, {totals.dtype(), x.device()}, function),
      x.dtype());
}

}  // namespace

Tensor max_pool1d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options) {
  return max_pool(x, 1, kernel_size, options, "max_pool1d");
}

Tensor max_pool2d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options) {
  return max_pool(x, 2, kernel_size, options, "max_pool2d");
}

Tensor max_pool3d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options) {
  return max_pool(x, 3, kernel_size, options, "max_pool3d");
}

Tensor avg_pool1d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options) {
  return avg_pool(x, 1, kernel_size, options, "avg_pool1d");
}

Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options) {
  return avg_pool(x, 2, kernel_size, options, "avg_pool2d");
}

Tensor avg_pool3d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options) {
  return avg_pool(x, 3, kernel_size, options, "avg_pool3d");
}

}  // namespace plait::nn
