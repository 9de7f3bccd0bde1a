// Transforms of a signal's overlapping frames, and their window.

#include <numbers>

#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "plait/creation.hpp"
#include "plait/fft.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"

namespace plait::fft {
namespace {

/// Zeros before and after the last axis.
Tensor padded_signal(const Tensor& x, std::int64_t before, std::int64_t after,
                     std::string_view mode = "constant") {
  if (before == 0 && after == 0) return x;
  std::vector<Scalar> widths(2 * x.ndim() - 2);
  widths.insert(widths.end(), {before, after});
  return pad(x, NestedList({x.ndim(), 2}, widths), {mode});
}

/// The options that both directions have, checked and with their defaults.
struct Framing {
  template <class Given>
  Framing(const Tensor& x, std::int64_t n_fft, const Given& options, const char* function)
      : hop(options.hop_length.value_or(n_fft / 4)),
        norm(options.normalized ? "ortho" : "backward") {
    const std::int64_t length =
        options.win_length.value_or(options.window ? options.window->size() : n_fft);
    if (hop < 1 || length < 1 || length > n_fft) {
      detail::fail<ValueError>(function, "n_fft is ", n_fft, ", hop_length ", hop,
                               " and win_length ", length,
                               ", but all must be positive, and the last at most the first");
    }
    if (options.window && options.window->shape() != Shape{length})
      detail::fail<ValueError>(function, "the window is ", options.window->shape(),
                               " but must be [", length, ']');
    const DType dtype = detail::real_type(detail::compute_type(detail::inexact_type(x.dtype())));
    const Tensor given = options.window ? options.window->astype(dtype, {.copy = false})
                                        : ones({length}, {dtype, x.device()});
    window = padded_signal(given, (n_fft - length) / 2, (n_fft - length + 1) / 2);
  }

  std::int64_t hop;
  std::string_view norm;
  /// In the middle of a frame, in the precision of the transform.
  Tensor window;
};

/// The sum of frames [..., frames, size] that start `hop` apart.
Tensor overlap_add(const Tensor& frames, std::int64_t hop) {
  const std::int64_t count = frames.shape(-2);
  const std::int64_t size = frames.shape(-1);
  const std::int64_t pieces = detail::ceil_div(size, hop);
  const Tensor total =
      zeros(detail::joined(detail::sublist(frames.shape(), 0, -2), {count + pieces - 1, hop}),
            {frames.dtype(), frames.device()});
  for (std::int64_t i = 0; i < pieces; ++i) {
    const Tensor piece = frames[{ellipsis, slice(i * hop, (i + 1) * hop)}];
    total[{ellipsis, slice(i, i + count), slice(0, piece.shape(-1))}] += piece;
  }
  return narrow(total.flatten(-2), -1, 0, size + (count - 1) * hop);
}

}  // namespace

Tensor hann_window(std::int64_t window_length, const WindowOptions& options) {
  using detail::Value;
  // sin² keeps its digits near the ends, where 1 - cos would not.
  static const detail::Formula formula("hann_window", [](Value period, Value to) {
    const Value k = period.builder().index();
    const DType wide = detail::compute_type(to.dtype());
    const Value root = sin(convert(minimum(k, period - k), wide) / period * std::numbers::pi);
    return cast(root * root, to.dtype());
  });
  const DType dtype = options.dtype.value_or(float32);
  if (!dtype.is_floating())
    detail::fail<TypeError>("hann_window", "the dtype is ", dtype, ", not a real float");
  detail::check_shape({window_length}, "hann_window");
  if (window_length <= 1) return ones({window_length}, {dtype, options.device});
  return formula.bind(options.periodic ? window_length : window_length - 1, dtype)
      .over({window_length}, options.device.value_or(Device()))
      .run();
}

Tensor stft(const Tensor& x, std::int64_t n_fft, const StftOptions& options) {
  constexpr const char* function = "stft";
  const Framing framing(x, n_fft, options, function);
  const std::int64_t margin = options.center ? n_fft / 2 : 0;
  if (x.ndim() == 0 || x.shape(-1) == 0 || x.shape(-1) < n_fft - 2 * margin)
    detail::fail<ValueError>(function, "x is ", x.shape(), ", which holds no frame of ", n_fft);
  const bool is_onesided = options.onesided.value_or(!x.dtype().is_complex());
  if (is_onesided && x.dtype().is_complex())
    detail::fail<ValueError>(function, "a complex signal has no onesided transform");
  const Tensor frames = sliding_window(padded_signal(x, margin, margin, options.pad_mode), {n_fft},
                                       {.axis = -1, .step = {framing.hop}});
  return (is_onesided ? rfft : fft)(frames * framing.window, {.norm = framing.norm}).mT();
}

Tensor istft(const Tensor& x, std::int64_t n_fft, const IstftOptions& options) {
  constexpr const char* function = "istft";
  const Framing framing(x, n_fft, options, function);
  const bool is_onesided = options.onesided.value_or(x.ndim() >= 2 && x.shape(-2) != n_fft);
  const std::int64_t terms = is_onesided ? n_fft / 2 + 1 : n_fft;
  if (x.ndim() < 2 || x.shape(-2) != terms || x.shape(-1) == 0)
    detail::fail<ValueError>(function, "x is ", x.shape(), " but must be [..., ", terms,
                             ", frames]");
  if (is_onesided && options.return_complex)
    detail::fail<ValueError>(function, "a onesided transform is of a real signal");
  if (framing.hop > n_fft || options.length.value_or(0) < 0)
    detail::fail<ValueError>(function, "hop_length must be at most n_fft, and length at least 0");
  Tensor frames = (is_onesided ? irfft : ifft)(x.mT(), {.n = n_fft, .norm = framing.norm});
  if (!is_onesided && !options.return_complex) frames = real(frames);

  const Tensor sums = overlap_add(frames * framing.window, framing.hop);
  const std::int64_t margin = options.center ? n_fft / 2 : 0;
  const std::int64_t length = options.length.value_or(sums.shape(-1) - 2 * margin);
  const Slice kept = slice(margin, margin + std::min(length, sums.shape(-1)));
  const Tensor envelope =
      overlap_add(broadcast_to(square(framing.window), {x.shape(-1), n_fft}), framing.hop)[kept];
  detail::require_all(envelope > 1e-11, "istft: the windows leave a sample uncovered");
  return padded_signal(sums[{ellipsis, kept}] / envelope, 0, length - envelope.size());
}

}  // namespace plait::fft
