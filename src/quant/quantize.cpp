#include "nn/checks.hpp"
#include "ops/kit/row_call.hpp"
#include "plait/checkpoints.hpp"
#include "plait/manipulation.hpp"
#include "plait/quant.hpp"
#include "quant/grouped_weight.hpp"

namespace plait::quant {

using detail::fail;
using detail::Formula;
using detail::Value;
using detail::Values;

namespace {

/// Up to here, one scale for a whole tensor is found as for a row, in one kernel.
constexpr std::int64_t longest_single_row = 1 << 14;

/// A tensor's shape cut into blocks. In the *split* view, each axis with several blocks of several
/// elements is two axes, so that the scales broadcast.
class Blocks {
 public:
  Blocks(const Shape& shape, const Shape& block, const char* function) : shape_(shape) {
    const auto is_wrong = [](std::int64_t size) { return size < 1 && size != -1; };
    if (block.size() > shape.size() || std::ranges::any_of(block, is_wrong)) {
      fail<ValueError>(function, "the block is ", block, ", but needs a positive size or -1 for ",
                       "each of the last axes of ", shape);
    }
    const std::size_t first = shape.size() - block.size();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      add_axis(shape[axis], axis < first ? 1 : block[axis - first]);
    }
  }

  /// How many blocks each axis has.
  const Shape& counts() const { return counts_; }
  /// A whole block's size along each axis.
  const Shape& lengths() const { return lengths_; }
  /// The axes of the split view that run within a block.
  detail::AxisSet within() const { return within_; }
  /// Whether a block lies along the split view's last axis only.
  bool are_rows() const { return are_rows_; }

  /// Partial blocks are filled with zeros.
  Tensor split(const Tensor& x) const {
    if (padded_ == shape_) return x.reshape(split_);
    std::vector<Scalar> widths;
    for (int axis = 0; axis < x.ndim(); ++axis) {
      widths.insert(widths.end(), {0, padded_[axis] - shape_[axis]});
    }
    return pad(x, NestedList({x.ndim(), 2}, widths)).reshape(split_);
  }

  Tensor split_scales(const Tensor& scales) const {
    return scales.reshape(detail::reduced_shape(split_, within_, true));
  }

  Tensor unsplit(const Tensor& parts) const {
    Tensor x = parts.reshape(padded_);
    if (padded_ == shape_) return x;
    for (int axis = 0; axis < x.ndim(); ++axis) x = narrow(x, axis, 0, shape_[axis]);
    return x.contiguous();
  }

 private:
  void add_axis(std::int64_t size, std::int64_t wanted) {
    const bool is_whole = wanted == -1 || (size > 0 && wanted >= size);
    const std::int64_t length = is_whole ? size : std::min(wanted, std::max<std::int64_t>(size, 1));
    const std::int64_t count = is_whole ? 1 : detail::ceil_div(size, length);
    counts_.push_back(count);
    lengths_.push_back(length);
    padded_.push_back(count * length);
    if (!is_whole) split_.push_back(count);
    are_rows_ = length != 1 && within_.empty();
    if (length != 1) within_.insert(split_.size());
    if (length != 1 || is_whole) split_.push_back(length);
  }

  Shape shape_;
  Shape counts_;
  Shape lengths_;
  Shape padded_;
  Shape split_;
  detail::AxisSet within_;
  bool are_rows_ = false;
};

double largest_of(DType dtype) { return dtype == int8 ? 127 : finfo(dtype).max; }

Value scale_for(Value magnitude, Value to) {
  const Value scale = convert(magnitude / largest_of(to.dtype()), float32);
  return where(scale <= 0, 1, scale);
}

Value encoded(Value x, Value scale, Value to) {
  const double largest = largest_of(to.dtype());
  // A subnormal scale is coarse, so that the quotient can pass the largest.
  const Value clipped = maximum(minimum(widen(x) / scale, largest), -largest);
  return cast(to.dtype() == int8 ? compute(detail::Op::round, {clipped}) : clipped, to.dtype());
}

Quantized quantize_rows(const Tensor& x, DType dtype) {
  static const Formula formula("quantize", [](Value element, Value to) {
    const Value scale = scale_for(row_max(abs(element)), to);
    return Values{encoded(element, spread(scale), to), scale};
  });
  const Tensors results = detail::map_rows(formula.bind(x, dtype));
  return {results[0], results[1]};
}

/// The scales keep `axes`.
Quantized quantize_along(const Tensor& x, detail::AxisSet axes, DType dtype) {
  static const Formula magnitude("quantize", [](Value element) { return abs(widen(element)); });
  static const Formula to_scale("quantize", scale_for);
  static const Formula encode("quantize", encoded);
  const Tensor scale =
      to_scale(magnitude.bind(x).reduce(detail::Combine::maximum, axes, true), dtype);
  return {encode(x, scale, dtype), scale};
}

void require_eight_bits(DType dtype, const char* name, const char* function) {
  if (dtype != int8 && dtype != float8_e4m3fn && dtype != float8_e5m2) {
    fail<TypeError>(function, name, " must be float8_e4m3fn, float8_e5m2 or int8, not ", dtype);
  }
}

void require_broadcast(const Tensor& scales, const Tensor& q, const char* function) {
  if (detail::broadcasts_to(scales.shape(), q.shape())) return;
  fail<ValueError>(function, "scale is ", scales.shape(), ", which does not broadcast to ",
                   q.shape(), "; give the block that it was made for");
}

}  // namespace

Quantized quantize(const Tensor& x, DType dtype, const BlockOptions& options) {
  constexpr const char* function = "quantize";
  detail::require_floating(x, "x", function);
  require_eight_bits(dtype, "dtype", function);
  const auto scope = no_grad();
  if (!options.block) {
    const auto [q, scale] = x.size() <= longest_single_row && x.is_contiguous()
                                ? quantize_rows(x.reshape({x.size()}), dtype)
                                : quantize_along(x, {Axes(), x.ndim(), function}, dtype);
    return {q.reshape(x.shape()), scale.reshape({})};
  }
  const Blocks blocks(x.shape(), *options.block, function);
  const Tensor parts = blocks.split(x);
  const auto [q, scale] = blocks.are_rows() ? quantize_rows(parts, dtype)
                                            : quantize_along(parts, blocks.within(), dtype);
  return {blocks.unsplit(q), scale.reshape(blocks.counts())};
}

Tensor dequantize(const Tensor& q, const Scale& scale, DType dtype, const BlockOptions& options) {
  constexpr const char* function = "dequantize";
  static const Formula decode(function, [](Value code, Value factor, Value to) {
    const DType wide = detail::compute_type(to.dtype());
    return cast(convert(code, wide) * convert(factor, wide), to.dtype());
  });
  require_eight_bits(q.dtype(), "q", function);
  if (!dtype.is_floating()) fail<TypeError>(function, "dtype must be floating-point, not ", dtype);
  if (!scale.tensor) return decode(q, scale.number, dtype);

  const Tensor& scales = *scale.tensor;
  detail::require_floating(scales, "scale", function);
  if (!options.block) {
    require_broadcast(scales, q, function);
    return decode(q, scales, dtype);
  }
  const Blocks blocks(q.shape(), *options.block, function);
  detail::require_shape(scales, blocks.counts(), "scale", function);
  return blocks.unsplit(decode(blocks.split(q), blocks.split_scales(scales), dtype));
}

nn::PackedWeight from_scaled(const Tensor& q, const Scale& scale, const BlockOptions& options) {
  constexpr const char* function = "from_scaled";
  require_eight_bits(q.dtype(), "q", function);
  detail::require_matrices(q, "q", function);
  Tensor scales =
      scale.tensor ? scale.tensor->detach() : full({}, scale.number, {float32, q.device()});
  detail::require_floating(scales, "scale", function);
  std::int64_t group = q.shape(-1);
  if (scale.tensor && options.block) {
    const Blocks blocks(q.shape(), *options.block, function);
    detail::require_shape(scales, blocks.counts(), "scale", function);
    // Each row gets its own copy of its blocks' scales.
    for (int axis = 0; axis + 1 < q.ndim(); ++axis)
      scales =
          narrow(repeat(scales, blocks.lengths()[axis], {.axis = axis}), axis, 0, q.shape(axis));
    group = blocks.lengths().back();
  } else {
    require_broadcast(scales, q, function);
    Shape shape = q.shape();
    shape.back() = scales.ndim() > 0 ? scales.shape(-1) : 1;
    if (shape.back() > 1) group = 1;
    scales = broadcast_to(scales, shape);
  }
  return detail::pack_groups({.codes = q.detach(), .scales = scales, .group = group}, function);
}

}  // namespace plait::quant
