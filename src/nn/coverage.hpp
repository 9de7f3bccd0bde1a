#pragma once

#include "nn/windows.hpp"

namespace plait::detail {

/// Windows as their elements see them: which windows cover each element of the padded tensor.
///
/// Each windowed axis becomes two, of strides and of the phase within a stride. Further axes, at
/// the end, run through the windows that reach such a stride. The tensors given here broadcast to
/// that.
class Coverage {
 public:
  /// Whether few windows reach each element.
  static bool is_thin(const Windows& windows);

  explicit Coverage(Windows windows) : windows_(std::move(windows)) {}

  /// The elements of a padded tensor.
  Tensor elements(const Tensor& padded) const;
  /// Each covering window's entry of `pooled`, or 0 where there is no such window.
  Tensor of_windows(const Tensor& pooled) const;
  /// Whether the element is one of the window's taps.
  Tensor is_tap(Device device) const;
  /// A tensor without the further axes, in the padded tensor's shape.
  Tensor joined(const Tensor& parts) const;

 private:
  /// x with so many zeros before and after each windowed axis.
  template <class Widths>
  Tensor widened(const Tensor& x, const Widths& widths) const;

  Windows windows_;
};

}  // namespace plait::detail
