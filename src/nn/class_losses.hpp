#pragma once

// What the losses over classes share.

#include <string_view>

#include "plait/tensor.hpp"

namespace plait::detail {

enum class Reduction : std::uint8_t { mean, sum, none };

/// Throws `ValueError` for an unknown name.
Reduction reduction_named(std::string_view name, const char* function);

/// Throws `ValueError` unless it is from 0 to 1.
void check_label_smoothing(double smoothing, const char* function);

/// Integer targets [...] of scores [..., classes], along a new last axis.
struct ClassTargets {
  /// Throws `ValueError` if the shapes do not fit, and `TypeError` unless they are integers.
  ClassTargets(const Shape& scores, const Tensor& targets, std::int64_t ignore_index,
               const char* caller);

  /// Each row's element of x [..., classes], or of x [classes]. Throws `IndexError` for a target
  /// that is no class.
  Tensor picked(const Tensor& x) const;
  /// Losses [..., 1] reduced. Their mean is over the rows that count, or over those rows' weights.
  Tensor reduced(const Tensor& losses, Reduction reduction,
                 const std::optional<Tensor>& row_weights = {}) const;

  const char* function;
  /// Whether each row is not ignored.
  Tensor counts;
  /// 0 for an ignored row.
  Tensor classes;
};

}  // namespace plait::detail
