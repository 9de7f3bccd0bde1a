#pragma once

#include <optional>
#include <string_view>

#include "plait/tensor.hpp"

// The result has x's dtype whatever the parameters' is. Functions here throw `TypeError` unless x
// is floating. An option has one number for all axes of space, or one for each.

#pragma GCC visibility push(default)
namespace plait {
namespace nn {

/// The zeros around x: one count, one for each axis, or a count before and after each in turn.
struct Padding {
  Padding(std::initializer_list<std::int64_t> sizes) : counts(sizes) {}
  template <std::integral Integer>
  Padding(Integer count) : counts(count) {}
  Padding(const Dims& sizes) : counts(sizes) {}
  /// `"valid"` for none, or `"same"`, with which an axis gives its size over the stride, rounded
  /// up. Throws `ValueError` for other names.
  Padding(std::string_view name);
  template <std::size_t Length>
  Padding(const char (&name)[Length]) : Padding(std::string_view(name)) {}

  /// Nothing for `"same"`.
  std::optional<Dims> counts;
};

/// Options of the convolutions.
struct ConvOptions {
  Dims stride{1};
  Padding padding{0};
  Dims dilation{1};
  /// Each group of output channels sees only its own group of input channels.
  std::int64_t groups = 1;
};

/// The cross-correlation of x [batch, in, length], whose batch may be left out, with `weight`
/// [out, in / groups, taps...], plus `bias` [out]. Throws `ValueError` for sizes or options that do
/// not fit each other.
Tensor conv1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const ConvOptions& options = {});

/// The cross-correlation of x [batch, in, height, width], whose batch may be left out, with
/// `weight` [out, in / groups, taps...], plus `bias` [out]. Throws `ValueError` for sizes or
/// options that do not fit each other.
Tensor conv2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const ConvOptions& options = {});

/// The cross-correlation of x [batch, in, depth, height, width], whose batch may be left out, with
/// `weight` [out, in / groups, taps...], plus `bias` [out]. Throws `ValueError` for sizes or
/// options that do not fit each other.
Tensor conv3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const ConvOptions& options = {});

/// Options of the transposed convolutions: those of the convolution that is transposed.
struct ConvTransposeOptions {
  Dims stride{1};
  Dims padding{0};
  /// Added after each axis of the result, since a stride maps several sizes to one.
  Dims output_padding{0};
  std::int64_t groups = 1;
  Dims dilation{1};
};

/// The transpose of `conv1d`, with `weight` [in, out / groups, taps...]. Throws as that does.
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight,
                        const std::optional<Tensor>& bias = {},
                        const ConvTransposeOptions& options = {});

/// The transpose of `conv2d`, with `weight` [in, out / groups, taps...]. Throws as that does.
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight,
                        const std::optional<Tensor>& bias = {},
                        const ConvTransposeOptions& options = {});

}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
