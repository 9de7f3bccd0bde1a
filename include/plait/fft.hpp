#pragma once

#include <string_view>

#include "plait/optional_list.hpp"
#include "plait/tensor.hpp"

// Discrete Fourier transforms of any length. They compute in 64-bit floats if x has them, and else
// in 32. They throw `IndexError` for an axis out of range, and `ValueError` for one named twice, a
// length below 1 or an unknown `norm`.

#pragma GCC visibility push(default)
namespace plait {
namespace fft {

/// Options of the transforms along one axis.
struct Options {
  /// The length of the signal. x is cut, or padded with zeros, to suit it.
  std::optional<std::int64_t> n{};
  int axis = -1;
  /// Which direction divides by the length: `"backward"`, `"forward"`, or `"ortho"` for each by its
  /// square root.
  std::string_view norm = "backward";
};

/// Options of the transforms along several axes.
struct AxesOptions {
  /// The length of the signal along each of `axes`, where -1 is the default.
  OptionalDims s{};
  /// By default the last `s.size()`, or without `s` all of them, or two in `fft2` and its like.
  Axes axes{};
  std::string_view norm = "backward";
};

/// The discrete Fourier transform, y[k] = sum of x[j] exp(-2 pi i j k / n). x may be real.
Tensor fft(const Tensor& x, const Options& options = {});
/// The inverse of `fft`.
Tensor ifft(const Tensor& x, const Options& options = {});
/// The first n / 2 + 1 terms of the `fft` of real x. Throws `TypeError` if x is complex.
Tensor rfft(const Tensor& x, const Options& options = {});
/// The inverse of `rfft`. For m terms, n is 2 (m - 1) by default. The imaginary parts that a real
/// signal's terms cannot have are ignored.
Tensor irfft(const Tensor& x, const Options& options = {});
/// The real `fft` of a Hermitian signal, of which x is the first half. n is as in `irfft`.
Tensor hfft(const Tensor& x, const Options& options = {});
/// The inverse of `hfft`. Throws `TypeError` if x is complex.
Tensor ihfft(const Tensor& x, const Options& options = {});

/// `fft` along each of several axes.
Tensor fftn(const Tensor& x, const AxesOptions& options = {});
/// The inverse of `fftn`.
Tensor ifftn(const Tensor& x, const AxesOptions& options = {});
/// `rfft` along the last of the axes, and `fft` along the others.
Tensor rfftn(const Tensor& x, const AxesOptions& options = {});
/// The inverse of `rfftn`: `ifft` along all of the axes but the last, and `irfft` along that.
Tensor irfftn(const Tensor& x, const AxesOptions& options = {});

/// `fftn`, by default along the last two axes.
Tensor fft2(const Tensor& x, const AxesOptions& options = {});
/// `ifftn`, by default along the last two axes.
Tensor ifft2(const Tensor& x, const AxesOptions& options = {});
/// `rfftn`, by default along the last two axes.
Tensor rfft2(const Tensor& x, const AxesOptions& options = {});
/// `irfftn`, by default along the last two axes.
Tensor irfft2(const Tensor& x, const AxesOptions& options = {});

/// Options of `fftfreq` and `rfftfreq`.
struct FrequencyOptions {
  /// The distance between samples.
  double d = 1;
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

/// The frequency of each term of `fft`: 0, 1, ..., -2, -1, over n d. Throws `ValueError` if n is
/// below 1 or d is 0, and `TypeError` for a dtype that is no real float.
Tensor fftfreq(std::int64_t n, const FrequencyOptions& options = {});
/// The frequency of each term of `rfft`: 0, 1, ..., n / 2, over n d. Throws as `fftfreq` does.
Tensor rfftfreq(std::int64_t n, const FrequencyOptions& options = {});

/// The axes to shift along, by default all.
struct ShiftOptions {
  Axes axes{};
};

/// x rolled so that the term of frequency 0 is in the middle.
Tensor fftshift(const Tensor& x, const ShiftOptions& options = {});
/// The inverse of `fftshift`.
Tensor ifftshift(const Tensor& x, const ShiftOptions& options = {});

/// Options of `hann_window`.
struct WindowOptions {
  /// Leave out the zero at the end, as frames of a signal need. NumPy's `hanning` keeps it.
  bool periodic = true;
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

/// One arch of sin², as in PyTorch. Throws `ValueError` for a negative length, and `TypeError` for
/// a dtype that is no real float.
Tensor hann_window(std::int64_t window_length, const WindowOptions& options = {});

/// Options of `stft`.
struct StftOptions {
  /// The distance between frames; by default a quarter of `n_fft`.
  std::optional<std::int64_t> hop_length{};
  /// By default the window's length, or without one `n_fft`.
  std::optional<std::int64_t> win_length{};
  /// Real, and by default ones. It lies in the middle of each frame.
  std::optional<Tensor> window{};
  /// Pad both ends by half a frame, with a mode of `pad`, so that frame t is about sample t · hop.
  bool center = true;
  std::string_view pad_mode = "reflect";
  /// Divide by the square root of `n_fft`.
  bool normalized = false;
  /// Keep only the terms of `rfft`; by default if x is real.
  std::optional<bool> onesided{};
};

/// The short-time Fourier transform of x [..., samples], as in PyTorch: complex [..., frequencies,
/// frames]. Throws `ValueError` for lengths that do not fit each other.
Tensor stft(const Tensor& x, std::int64_t n_fft, const StftOptions& options = {});

/// Options of `istft`; those that `stft` has too mean the same.
struct IstftOptions {
  std::optional<std::int64_t> hop_length{};
  std::optional<std::int64_t> win_length{};
  std::optional<Tensor> window{};
  bool center = true;
  bool normalized = false;
  /// By default unless x has `n_fft` frequencies.
  std::optional<bool> onesided{};
  /// The signal is cut, or padded with zeros, to this.
  std::optional<std::int64_t> length{};
  bool return_complex = false;
};

/// The signal whose `stft` is nearest to x. Throws as that does, and `ValueError` if the windows
/// leave a sample uncovered, which a GPU reports at the next read.
Tensor istft(const Tensor& x, std::int64_t n_fft, const IstftOptions& options = {});

}  // namespace fft
}  // namespace plait
#pragma GCC visibility pop
