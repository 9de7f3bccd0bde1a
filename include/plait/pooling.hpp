#pragma once

#include "plait/optional_list.hpp"
#include "plait/tensor.hpp"

// Pooling takes [batch, channels, ...] or [channels, ...]. A kernel size, stride or dilation has
// one entry, or one for each pooled axis. Padding may also have one before and one after each in
// turn. It must be less than the span of a window.
#pragma GCC visibility push(default)
namespace plait {
namespace nn {

/// Options of `max_pool2d` and its like.
struct MaxPoolOptions {
  /// The kernel size by default.
  OptionalDims stride{};
  Dims padding{0};
  Dims dilation{1};
  /// Keep a last window that runs past the end, unless it starts in the padding.
  bool ceil_mode = false;
};

/// The largest element of each window over the last two axes, as in PyTorch, or NaN if it holds
/// one; ties share the gradient. Padding has 1, 2 or 4 entries (top, bottom, left, right). Throws
/// `ValueError` if no window fits or an argument is out of range, and `TypeError` for complex
/// numbers.
Tensor max_pool2d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});
/// As `max_pool2d`, over the last axis.
Tensor max_pool1d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});
/// As `max_pool2d`, over the last three axes.
Tensor max_pool3d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});

/// Options of `avg_pool2d` and its like; those that `max_pool2d` has too mean the same.
struct AvgPoolOptions {
  OptionalDims stride{};
  Dims padding{0};
  bool ceil_mode = false;
  /// Whether the padding's zeros count as elements.
  bool count_include_pad = true;
  /// What to divide each sum by, in place of its count.
  std::optional<std::int64_t> divisor_override{};
};

/// The mean of each window over the last two axes, as in PyTorch. Padding has 1, 2 or 4 entries
/// (top, bottom, left, right). Throws `ValueError` if no window fits or an argument is out of
/// range, and `TypeError` unless x is floating.
Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options = {});
/// As `avg_pool2d`, over the last axis.
Tensor avg_pool1d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options = {});
/// As `avg_pool2d`, over the last three axes.
Tensor avg_pool3d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options = {});

/// The means of windows that cut the last two axes into `output_size` parts, as in PyTorch. They
/// overlap where the sizes do not divide. Throws `ValueError` for a size below 1, and `TypeError`
/// unless x is floating.
Tensor adaptive_avg_pool2d(const Tensor& x, const Dims& output_size);

}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
