#include "ops/kit/formula.hpp"
#include "ops/shape/views.hpp"
#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"

namespace plait {

using detail::fail;
using detail::Formula;
using detail::make_view;
using detail::Value;

namespace {

/// Before and after for the first axis, then for the next, and so on.
std::vector<Scalar> for_each_side(const NestedList& given, int rank, const char* name) {
  const detail::Layout pairs = detail::Layout::row_major(given.shape());
  if (!detail::broadcasts_to(given.shape(), {rank, 2})) {
    fail<ValueError>("pad", name, " has the shape ", given.shape(),
                     " but must be a number, a pair, or a pair for each of ", rank, " axes");
  }
  const Strides strides = pairs.broadcast({rank, 2}).strides;
  std::vector<Scalar> sides;
  sides.reserve(2 * rank);
  for (int i = 0; i < 2 * rank; ++i) {
    sides.push_back(given.numbers()[i / 2 * strides[0] + i % 2 * strides[1]]);
  }
  return sides;
}

/// The widths that a tensor is padded by, and the shape that it then has.
struct Margins {
  Margins(const Tensor& x, const NestedList& pad_width) : shape(x.shape()) {
    for (const Scalar& number : for_each_side(pad_width, x.ndim(), "pad_width")) {
      if (!number.dtype().is_integer()) {
        fail<TypeError>("pad", "the width ", number, " is not an integer");
      }
      if (number.to<double>() < 0 || number.to<double>() > 0x1p60) {
        fail<ValueError>("pad", "the width ", number, " is negative or too large");
      }
      shape[widths.size() / 2] += number.to<std::int64_t>();
      widths.push_back(number.to<std::int64_t>());
    }
    detail::check_shape(shape, "pad");
  }

  std::int64_t before(int axis) const { return widths[2 * axis]; }
  std::int64_t after(int axis) const { return widths[2 * axis + 1]; }

  Dims widths;
  Shape shape;
};

/// A number in x's dtype and on its device, repeated to fill `shape`.
Tensor filler(const Tensor& x, const Scalar& number, const Shape& shape) {
  static const Formula typed("pad", [](Value given, Value to) { return cast(given, to.dtype()); });
  return broadcast_to(typed.bind(number, x.dtype()).over({}, x.device()).run(), shape);
}

Tensor pad_with_number(const Tensor& x, const Margins& margins, const Scalar& number) {
  detail::Layout middle = detail::Layout::row_major(margins.shape);
  for (int axis = 0; axis < x.ndim(); ++axis) {
    middle = middle.sliced(axis, margins.before(axis), x.shape(axis));
  }
  return overwrite(filler(x, number, margins.shape), middle, x, "pad");
}

Tensor pad_with_numbers(Tensor x, const Margins& margins, const NestedList& given) {
  const std::vector<Scalar> numbers = for_each_side(given, x.ndim(), "constant_values");
  if (x.ndim() == 0) return x.copy();
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const auto margin = [&](int side) {
      Shape shape = x.shape();
      shape[axis] = margins.widths[side];
      return filler(x, numbers[side], shape);
    };
    x = concat({margin(2 * axis), x, margin(2 * axis + 1)}, {axis});
  }
  return x;
}

/// Going up and down again with this period, and turning at `top`.
Value folded(const Value& position, const Value& period, const Value& top) {
  const Value phase = remainder(position, period);
  return minimum(phase, top - phase);
}

/// Which elements of an axis a mode puts in its margins.
struct Extension {
  /// Where each entry of a margin comes from, given its first position and the size of the axis.
  const Formula& sources;
  /// The step between the sources of neighbours, until they reach an end of the axis.
  int step;
  /// How many elements next to each end are passed over.
  int skipped = 0;

  /// The entries of the axis that make `length` positions from `first`, or the one that they all
  /// repeat. Returns nothing if they are not evenly spaced.
  std::optional<detail::Layout> view(const detail::Layout& x, int axis, std::int64_t first,
                                     std::int64_t length) const {
    const std::int64_t size = x.shape[axis];
    if (step != 0 && length > size - skipped) return std::nullopt;
    const bool is_before = first < 0;
    const std::int64_t copied = is_before ? 0 : size - 1;
    const std::int64_t wrapped = is_before ? size - length : 0;
    const std::int64_t mirrored = is_before ? length - 1 + skipped : size - 1 - skipped;
    detail::Layout margin = x.sliced(axis, step == 0 ? copied : step > 0 ? wrapped : mirrored, 1);
    if (step == 0) return margin;
    margin.shape[axis] = length;
    margin.strides[axis] = x.strides[axis] * step;
    return margin;
  }
};

Extension extension_for(std::string_view mode) {
  static constexpr auto position = [](const Value& first) {
    return first.builder().index() + first;
  };
  static const Formula edge("pad", [](Value first, Value size) {
    return minimum(maximum(position(first), 0), size - 1);
  });
  static const Formula reflect("pad", [](Value first, Value size) {
    return folded(position(first), 2 * size - 2, 2 * size - 2);
  });
  static const Formula symmetric("pad", [](Value first, Value size) {
    return folded(position(first), 2 * size, 2 * size - 1);
  });
  static const Formula wrap(
      "pad", [](Value first, Value size) { return remainder(position(first), size); });
  if (mode == "edge") return {edge, 0};
  if (mode == "reflect") return {reflect, -1, 1};
  if (mode == "symmetric") return {symmetric, -1};
  if (mode == "wrap") return {wrap, 1};
  fail<ValueError>("pad", "the mode \"", mode,
                   "\" is not one of constant, edge, reflect, symmetric and wrap");
}

Tensor pad_with_elements(const Tensor& x, const Margins& margins, const Extension& extension) {
  if (margins.shape == x.shape()) return x.copy();
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (x.shape(axis) == 0 && margins.shape[axis] > 0) {
      fail<ValueError>("pad", "only a constant can extend the empty axis ", axis, " of ",
                       x.shape());
    }
  }
  // From the last axis back, each extends what those after it have filled.
  const Tensor result = empty(margins.shape, {x.dtype(), x.device()});
  const auto filled_from = [&](int first_axis, detail::Layout part) {
    for (int axis = 0; axis < first_axis; ++axis)
      part = part.sliced(axis, margins.before(axis), x.shape(axis));
    return part;
  };
  const auto middle_up_to = [&](int axis) {
    return make_view(result, [&](const detail::Layout& all) { return filled_from(axis, all); });
  };
  middle_up_to(x.ndim()).assign(x);
  for (int axis = x.ndim() - 1; axis >= 0; --axis) {
    const std::int64_t size = x.shape(axis), before = margins.before(axis);
    if (margins.shape[axis] == size) continue;
    const Tensor middle = middle_up_to(axis + 1);
    // Reading the result while writing it takes a copy.
    const Tensor& source = middle.size() == x.size() ? x : middle;
    const auto elements = [&](std::int64_t first, std::int64_t length) {
      const auto view = [&](const detail::Layout& all) {
        return extension.view(all, axis, first, length);
      };
      if (view(detail::array_of(source)))
        return make_view(source, [&](const detail::Layout& all) { return *view(all); });
      return take(source, extension.sources.bind(first, size).over({length}, x.device()).run(),
                  {axis});
    };
    const auto fill = [&](std::int64_t first, std::int64_t length) {
      if (length == 0) return;
      make_view(result, [&](const detail::Layout& all) {
        return filled_from(axis, all).sliced(axis, before + first, length);
      }).assign(elements(first, length));
    };
    fill(-before, before);
    fill(size, margins.after(axis));
  }
  return result;
}

}  // namespace

Tensor pad(const Tensor& x, const NestedList& pad_width, const PadOptions& options) {
  const Margins margins(x, pad_width);
  if (options.mode == "constant") {
    const NestedList numbers = options.constant_values.value_or(NestedList(0));
    return numbers.shape().empty() ? pad_with_number(x, margins, numbers.numbers()[0])
                                   : pad_with_numbers(x, margins, numbers);
  }
  const Extension extension = extension_for(options.mode);
  if (options.constant_values) {
    fail<ValueError>("pad", "the mode \"", options.mode, "\" takes no constant_values");
  }
  return pad_with_elements(x, margins, extension);
}

}  // namespace plait
