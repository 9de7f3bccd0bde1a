#include "plait/pooling.hpp"

#include "nn/checks.hpp"
#include "ops/kit/formula.hpp"
#include "ops/shape/views.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "transforms/vmap/batching.hpp"

namespace plait::nn {

using detail::Array;
using detail::Arrays;
using detail::Combine;
using detail::fail;
using detail::Formula;
using detail::Layout;
using detail::Node;
using detail::Value;

namespace {

/// How windows lie along one axis.
struct AxisWindows {
  bool operator==(const AxisWindows&) const = default;

  std::int64_t span() const { return (kernel - 1) * dilation + 1; }
  std::int64_t padded_size() const { return before + size + after; }
  /// How many neighbouring taps to treat at once: a run that no other window's meets if that is
  /// longer than the row of windows, which otherwise makes the better inner loop.
  std::int64_t block_size() const {
    const std::int64_t count = (padded_size() + overhang - span()) / stride + 1;
    const std::int64_t run = count == 1 ? kernel : std::min(kernel, (stride - 1) / dilation + 1);
    return run > count ? run : 1;
  }

  std::int64_t size;
  std::int64_t kernel;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t before;
  std::int64_t after;
  /// How far the last window runs past the padding, under `ceil_mode`.
  std::int64_t overhang = 0;
};

/// The windows over the last two axes of a tensor.
struct Windows {
  bool operator==(const Windows&) const = default;

  /// x with `fill` in its padding and overhang.
  Tensor padded(const Tensor& x, const Scalar& fill) const {
    std::vector<Scalar> widths(2 * (x.ndim() - 2));
    bool grows = false;
    for (const AxisWindows& axis : axes) {
      widths.insert(widths.end(), {axis.before, axis.after + axis.overhang});
      grows = grows || axis.before + axis.after + axis.overhang > 0;
    }
    if (!grows) return x;
    return pad(x, NestedList({x.ndim(), 2}, widths),
               {.constant_values = NestedList(Shape(), {fill})});
  }

  /// For each padded position, whether it is an element.
  Tensor inside(Device device) const {
    return padded(ones({axes[0].size, axes[1].size}, {bool_, device}), false);
  }

  /// A padded layout with two more axes, which run through each window's taps.
  Layout of(Layout layout) const {
    int position = layout.rank() - 2;
    for (const AxisWindows& axis : axes) {
      layout = windowed(layout, position++, axis.kernel, axis.stride, axis.dilation);
    }
    return layout;
  }
  Tensor of(const Tensor& x) const {
    return detail::make_view(x, [&](const Layout& layout) { return of(layout); });
  }

  /// Calls `visit` with functions that each narrow a view of windows to a block of taps. Within a
  /// block no element is repeated, and together they are all the taps.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    const std::int64_t height = axes[0].block_size();
    const std::int64_t width = axes[1].block_size();
    for (std::int64_t i = 0; i < axes[0].kernel; i += height) {
      for (std::int64_t j = 0; j < axes[1].kernel; j += width) {
        visit([&](const Tensor& taps) {
          return taps[{ellipsis, slice(i, i + height), slice(j, j + width)}];
        });
      }
    }
  }

  std::array<AxisWindows, 2> axes;
};

/// The last two of so many axes.
detail::AxisSet taps_of(int rank) { return {{-2, -1}, rank, "pool"}; }

/// The sum, in the compute type, or the maximum of each window of a padded tensor. It runs as a
/// `Reduce` of a view, but the gradient of that would be as large as all the windows.
struct Pool final : detail::PrimitiveBase<Pool>, detail::Batchable {
  Pool(const char* function, const Windows& where, Combine how)
      : PrimitiveBase(function), windows(where), combine(how) {}

  const char* name() const override { return "Pool"; }
  bool operator==(const Pool&) const = default;
  void infer(Arrays inputs, std::size_t /*which*/, Array& output) const override {
    output.shape = detail::sublist(windows.of(inputs[0]->layout()).shape, 0, -2);
    output.dtype =
        combine == Combine::add ? detail::compute_type(inputs[0]->dtype) : inputs[0]->dtype;
  }

  void run(detail::Backend& backend, Arrays inputs, Arrays outputs) const override {
    const Array taps = inputs[0]->with_layout(windows.of(inputs[0]->layout()));
    const DType dtype = outputs[0]->dtype;
    const detail::Map terms(function(), detail::cast_program(taps.dtype, dtype), taps.shape);
    detail::Reduce(terms, combine, taps_of(taps.rank()), false, dtype)
        .run(backend, std::array{&taps}, outputs);
  }

  Tensors batch(const detail::BatchedCall& call) const override {
    return call.run(*this, {call.stacked(0)});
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
  windows.for_each_block([&](const auto& block) { block(windows.of(gradient)) += term(block); });
  return gradient.astype(input.dtype, {.copy = false});
}

Tensor for_each_tap(const Tensor& pooled) { return expand_dims(pooled, {-2, -1}); }

const struct SumPoolRules final : detail::Rules {
  Tensors vjp(const Node& node, const Tensors& cotangents,
              const detail::Flags& /*wanted*/) const override {
    Tensor cotangent = for_each_tap(cotangents[0]);
    return {
        add_up_taps(node, cotangent.device(), [&](const auto& /*block*/) { return cotangent; })};
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return {dispatch(node.primitive(), *this, {tangents.data()})};
  }
} sum_pool_rules;

/// The taps of a recorded max pool, and how many in each window tie for its maximum.
struct Ties {
  explicit Ties(const Node& node) : best(for_each_tap(node.output(0).detach())) {
    const Windows& windows = node.primitive<Pool>().windows;
    taps = windows.of(node.input(0).detach());
    inside = windows.of(windows.inside(best.device()));
    count = zeros_like(best, {.dtype = detail::compute_type(best.dtype())});
    windows.for_each_block([&](const auto& block) {
      count += if_tied()
                   .bind(block(taps), block(inside), best, 1)
                   .reduce(Combine::add, taps_of(taps.ndim()), true);
    });
    count = maximum(count, 1);  // A dilated window may hold only padding.
  }

  /// An amount for a tap that is the maximum, and 0 for others.
  static const Formula& if_tied() {
    static const Formula formula(
        "max_pool2d", [](Value tap, Value is_inside, Value largest, Value amount) {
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

const struct MaxPoolRules final : detail::Rules {
  void save(Node& node) const override {
    node.save_input(0);
    node.save_outputs();
  }

  Tensors vjp(const Node& node, const Tensors& cotangents,
              const detail::Flags& /*wanted*/) const override {
    const Ties ties(node);
    const Tensor share = for_each_tap(cotangents[0]) / ties.count;
    return {add_up_taps(node, share.device(), [&](const auto& block) {
      return Ties::if_tied()(block(ties.taps), block(ties.inside), ties.best, share);
    })};
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Ties ties(node);
    const Tensor tap_tangents = node.primitive<Pool>().windows.of(tangents[0]);
    const Tensor totals = Ties::if_tied()
                              .bind(ties.taps, ties.inside, ties.best, tap_tangents)
                              .reduce(Combine::add, taps_of(tap_tangents.ndim()), true);
    return {squeeze(totals / ties.count, {-2, -1}).astype(tap_tangents.dtype(), {.copy = false})};
  }
} max_pool_rules;

/// `count` entries from `least` up, given as one, two or that many.
Dims spread(const Dims& given, std::size_t count, std::int64_t least, const char* name,
            const char* function) {
  if (given.size() != 1 && given.size() != 2 && given.size() != count) {
    fail<ValueError>(function, name, " is ", given, " but must have ",
                     count == 2 ? "1 or 2" : "1, 2 or 4", " entries");
  }
  if (std::ranges::min(given) < least || std::ranges::max(given) > INT32_MAX) {
    fail<ValueError>(function, name, " is ", given, " but must be from ", least, " to ", INT32_MAX);
  }
  Dims entries;
  for (std::size_t i = 0; i < count; ++i) entries.push_back(given[i * given.size() / count]);
  return entries;
}

Windows windows_for(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options,
                    const char* function) {
  if ((x.ndim() != 3 && x.ndim() != 4) || x.shape(-2) == 0 || x.shape(-1) == 0) {
    fail<ValueError>(function, "x is ", x.shape(),
                     " but must be [channels, height, width] or a batch of those, with pixels");
  }
  const Dims kernel = spread(kernel_size, 2, 1, "kernel_size", function);
  const Dims stride = spread(options.stride.value_or(kernel), 2, 1, "stride", function);
  const Dims dilation = spread(options.dilation, 2, 1, "dilation", function);
  const Dims padding = spread(options.padding, 4, 0, "padding", function);
  Windows windows{};
  for (int i = 0; i < 2; ++i) {
    AxisWindows& axis = windows.axes[i];
    axis = {x.shape(i - 2), kernel[i], stride[i], dilation[i], padding[2 * i], padding[2 * i + 1]};
    if (std::max(axis.before, axis.after) >= axis.span()) {
      fail<ValueError>(function, "the padding ", options.padding,
                       " must be less than a window's span, ", axis.span());
    }
    const std::int64_t room = axis.padded_size() - axis.span();
    if (options.ceil_mode && room > -axis.stride) {
      const std::int64_t last_start = detail::round_up(room, axis.stride);
      if (last_start < axis.before + axis.size) axis.overhang = last_start - room;
    }
    if (room + axis.overhang < 0) {
      fail<ValueError>(function, "a window that spans ", axis.span(), " does not fit ", x.shape(),
                       " with the padding ", options.padding);
    }
  }
  return windows;
}

Tensor window_sums(const Tensor& x, const Windows& windows) {
  const Tensor padded = windows.padded(x, 0);
  return dispatch(Pool("avg_pool2d", windows, Combine::add), sum_pool_rules, {&padded});
}

/// How many elements each window holds.
Tensor window_sizes(Windows windows, bool with_padding, const TensorOptions& options) {
  for (AxisWindows& axis : windows.axes) {
    if (!with_padding) continue;
    axis.size = axis.padded_size();
    axis.before = axis.after = 0;
  }
  return window_sums(ones({windows.axes[0].size, windows.axes[1].size}, options), windows);
}

}  // namespace

Tensor max_pool2d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options) {
  constexpr const char* function = "max_pool2d";
  if (x.dtype().is_complex()) fail<TypeError>(function, "not defined for ", x.dtype());
  const Windows windows = windows_for(x, kernel_size, options, function);
  const Tensor padded =
      windows.padded(x, x.dtype() == bool_ ? Scalar(false) : identity_of(Combine::maximum));
  return dispatch(Pool(function, windows, Combine::maximum), max_pool_rules, {&padded});
}

Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options) {
  constexpr const char* function = "avg_pool2d";
  static const Formula divided(
      function, [](Value total, Value count, Value to) { return cast(total / count, to.dtype()); });
  detail::require_floating(x, "x", function);
  if (options.divisor_override == 0) fail<ValueError>(function, "divisor_override cannot be 0");
  const Windows windows = windows_for(
      x, kernel_size,
      {.stride = options.stride, .padding = options.padding, .ceil_mode = options.ceil_mode},
      function);
  const Tensor totals = window_sums(x, windows);
  if (options.divisor_override) return divided(totals, *options.divisor_override, x.dtype());
  return divided(totals,
                 window_sizes(windows, options.count_include_pad, {totals.dtype(), x.device()}),
                 x.dtype());
}

}  // namespace plait::nn
