#pragma once

#include "primitives/primitive.hpp"

namespace plait::detail {

/// The discrete Fourier transform along the last few axes of a contiguous input, times a scale.
struct Fourier final : PrimitiveBase<Fourier> {
  /// Of a real signal's spectrum, only the first n / 2 + 1 terms of the last axis are stored.
  /// `from_real` is a forward transform. `to_real` is a backward one, which sees only the Hermitian
  /// part of the terms that are their own mirror images along that axis.
  enum class Kind : std::uint8_t { forward, backward, from_real, to_real };
  static constexpr int most_axes = 3;

  Fourier(const char* function, Kind which, const Shape& signal, double factor)
      : PrimitiveBase(function), kind(which), lengths(signal), scale(factor) {}

  const char* name() const override { return "Fourier"; }
  bool operator==(const Fourier&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  bool is_backward() const { return kind == Kind::backward || kind == Kind::to_real; }
  bool is_real() const { return kind == Kind::from_real || kind == Kind::to_real; }

  Kind kind;
  /// The signal's, not the spectrum's.
  Shape lengths;
  double scale;
};

/// A back end's own transforms, from which `transform_by_axes` makes all the others. They take a
/// `Fourier` of one length, and work along the middle axis of contiguous arrays of rank 3.
class AxisTransform {
 public:
  virtual ~AxisTransform() = default;

  /// It takes so many complex transforms of length n if no prime factor is above this, 5 or more.
  virtual std::int64_t largest_radix(std::int64_t n, std::int64_t lines) const = 0;
  /// Whether it also takes this real transform, of such a length and along the last axis.
  virtual bool takes_real(const Fourier& /*real*/) const { return false; }
  virtual void run(const Fourier& what, const Array& input, const Array& output) const = 0;
};

/// Any transform, one axis at a time, by Bluestein's method where the length has a larger prime.
void transform_by_axes(Backend& backend, const AxisTransform& own, const Fourier& what,
                       const Array& input, const Array& output);

/// Factors of n, none above `largest`: powers of two up to `largest_even`, then odd primes. Their
/// product is less than n if it has a larger prime.
Dims radices_of(std::int64_t n, std::int64_t largest_even, std::int64_t largest);

/// Stores x times `scale`. It may be the destination, and is rounded to its real part if that is
/// real.
void store_scaled(const Array& x, double scale, const Array& destination, const char* function);
/// A scaled copy of the input of a `to_real` transform, without the part that the transform
/// ignores.
Array hermitian_copy(const Fourier& what, const Array& input);

}  // namespace plait::detail
