#pragma once

// Batched FFTs, with one transform in each lane of a vector. A *line* is the input of one
// transform.

#include <complex>
#include <memory>
#include <vector>

#include "core/dtype.hpp"

namespace plait::detail::cpu {

/// A larger butterfly is faster as a convolution, by Bluestein's method.
inline constexpr std::int64_t largest_direct_radix = 61;

/// The plan for lines of one length. Decimation in frequency works in place and leaves the terms in
/// digit-reversed order, which costs nothing to undo, since each term is a whole vector.
template <class T>
struct FftPlan {
  struct Stage {
    std::int64_t radix;
    /// The distance between the terms of a butterfly, and so the length of the next stage.
    std::int64_t span;
    /// [span, radix - 1].
    std::vector<std::complex<T>> twiddles;
    /// The radix's own roots of unity, or for a convolution the chirp exp(-pi i j^2 / radix).
    std::vector<std::complex<T>> roots;
    /// A convolution's plan, and the spectrum of the conjugate chirp over that plan's length.
    std::shared_ptr<const FftPlan> padded;
    std::vector<std::complex<T>> filter;
  };

  std::int64_t length;
  std::vector<Stage> stages;
  /// Where each term of the result is left, and then `length`.
  std::vector<std::int32_t> digit_reversal;
  /// If each term is a pair of real samples, the roots of twice the length, up to a quarter turn.
  std::vector<std::complex<T>> half_roots;
  /// How many terms its convolutions work in.
  std::int64_t spare_terms = 0;
};

/// Lines in memory, with strides in real numbers. Loads and stores are vectorized if either the
/// lines or their terms are adjacent.
template <class T>
struct Lines {
  T* data;
  std::int64_t line_step;
  std::int64_t term_step;
};

/// Up to a vector's worth of lines to transform.
template <class T>
struct LineBlock {
  const FftPlan<T>* plan;
  Lines<T> from;
  Lines<T> to;
  std::int64_t count;
  bool is_backward;
  /// Whether the signal is real, of twice the plan's length. Its terms must be neighbours.
  bool is_real = false;
  T scale = 1;
  /// If given, term k of each lane is then multiplied by both `block_twiddles[k]` and its own of
  /// `lane_twiddles`, which is [length, 2, lanes].
  const std::complex<T>* block_twiddles = nullptr;
  const T* lane_twiddles = nullptr;
};

std::int64_t fourier_lanes(DType real);
void transform_block(const LineBlock<float>& block);
void transform_block(const LineBlock<double>& block);

}  // namespace plait::detail::cpu
