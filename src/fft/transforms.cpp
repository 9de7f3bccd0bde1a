#include <cmath>

#include "ops/kit/formula.hpp"
#include "plait/elementwise.hpp"
#include "plait/fft.hpp"
#include "plait/manipulation.hpp"
#include "primitives/fourier.hpp"

namespace plait::fft {
namespace {

using detail::fail;
using detail::Fourier;
using detail::sublist;
using detail::Value;
using Kind = Fourier::Kind;

Tensor run(const Fourier& what, const Tensor& x);

/// The half spectrum of a real signal of length n, with `weight` on the terms that stand for two.
Tensor weigh_pairs(const Tensor& terms, std::int64_t n, double weight) {
  static const detail::Formula formula("rfft", [](Value x, Value k, Value length, Value factor) {
    return where((k == 0) | (k * 2 == length), x, x * factor);
  });
  return formula(terms, arange(terms.shape(-1), {.device = terms.device()}), n, weight);
}

/// The transform is linear, and its adjoint is the one in the other direction.
const struct FourierRules final : detail::Rules {
  Tensors vjp(const detail::Node& node, const Tensors& cotangents,
              const detail::Flags& /*wanted*/) const override {
    Fourier adjoint = node.primitive<Fourier>();
    const std::int64_t n = adjoint.lengths.back();
    if (adjoint.kind == Kind::from_real) {
      adjoint.kind = Kind::to_real;
      return {run(adjoint, weigh_pairs(cotangents[0], n, 0.5))};
    }
    if (adjoint.kind == Kind::to_real) {
      adjoint.kind = Kind::from_real;
      return {weigh_pairs(run(adjoint, cotangents[0]), n, 2)};
    }
    adjoint.kind = adjoint.is_backward() ? Kind::forward : Kind::backward;
    return {run(adjoint, cotangents[0])};
  }

  Tensors jvp(const detail::Node& node, const Tensors& tangents) const override {
    return {run(node.primitive<Fourier>(), tangents[0])};
  }
} fourier_rules;

Tensor run(const Fourier& what, const Tensor& x) {
  const Tensor input = contiguous(x);
  return dispatch(what, fourier_rules, {&input});
}

/// The transform of `what.lengths` along any number of axes, which x already suits.
Tensor run_along(Fourier what, const Tensor& x, const Dims& axes) {
  const auto count = std::ssize(axes);
  if (count <= Fourier::most_axes) {
    const Dims last = sublist(detail::iota(x.ndim()), -count);
    return axes == last ? run(what, x) : moveaxis(run(what, moveaxis(x, axes, last)), last, axes);
  }
  constexpr int cut = -Fourier::most_axes;
  const Fourier rest(what.function(), what.is_backward() ? Kind::backward : Kind::forward,
                     sublist(what.lengths, 0, cut), 1);
  what.lengths = sublist(what.lengths, cut);
  if (what.kind == Kind::to_real)
    return run_along(what, run_along(rest, x, sublist(axes, 0, cut)), sublist(axes, cut));
  return run_along(rest, run_along(what, x, sublist(axes, cut)), sublist(axes, 0, cut));
}

/// x cut, or padded with zeros, along an axis.
Tensor resized(const Tensor& x, int axis, std::int64_t length, const char* function) {
  if (length == x.shape(axis)) return x;
  if (length < x.shape(axis)) return narrow(x, axis, 0, length);
  Shape missing = x.shape();
  missing[axis] = length - x.shape(axis);
  detail::check_shape(missing, function);
  return concat({x, detail::broadcast_zeros(missing, x.dtype(), x.device())}, {.axis = axis});
}

double scale_of(std::string_view norm, bool is_inverse, const Shape& lengths,
                const char* function) {
  double count = 1;
  for (const std::int64_t length : lengths) count *= static_cast<double>(length);
  if (norm == "ortho") return 1 / std::sqrt(count);
  if (norm != "backward" && norm != "forward")
    fail<ValueError>(function, "norm is '", norm, "', not 'backward', 'ortho' or 'forward'");
  return (norm == "backward") == is_inverse ? 1 / count : 1;
}

/// A public function.
struct Transform {
  Tensor along_axes(const Tensor& x, const AxesOptions& options, int usual_count) const {
    Dims given;
    if (options.axes.list()) {
      given = *options.axes.list();
    } else {
      for (auto i = options.s ? std::ssize(*options.s) : usual_count; i > 0; --i)
        given.push_back(-i);
    }
    const Dims axes = detail::normalize_axes(given, x.ndim(), function);
    Shape lengths = options.s.value_or(Dims(axes.size(), -1));
    if (lengths.size() != axes.size())
      fail<ValueError>(function, "s is ", lengths, ", which does not match the axes ", given);
    for (std::size_t i = 0; i < axes.size(); ++i) {
      if (lengths[i] == -1) lengths[i] = usual_length(x.shape()[axes[i]], i + 1 == axes.size());
    }
    return checked(x, axes, lengths, options.norm);
  }

  Tensor along_axis(const Tensor& x, const Options& options) const {
    const int axis = detail::normalize_axis(options.axis, x.ndim(), function);
    return checked(x, {axis}, {options.n.value_or(usual_length(x.shape(axis), true))},
                   options.norm);
  }

  std::int64_t usual_length(std::int64_t terms, bool is_last) const {
    return is_last && kind == Kind::to_real ? 2 * (terms - 1) : terms;
  }

  Tensor checked(Tensor x, const Dims& axes, const Shape& lengths, std::string_view norm) const {
    const Fourier what(function, kind, lengths, scale_of(norm, is_inverse, lengths, function));
    if (kind == Kind::from_real && x.dtype().is_complex())
      fail<TypeError>(function, "x must be real, but is ", x.dtype());
    if (axes.empty() && what.is_real()) fail<ValueError>(function, "at least one axis is needed");
    const DType real = detail::real_type(x.dtype()) == float64 ? float64 : float32;
    x = x.astype(kind == Kind::from_real ? real : detail::complex_type(real),
                 {.copy = axes.empty()});
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const std::int64_t n = lengths[i];
      if (n < 1)
        fail<ValueError>(function, "the length along axis ", axes[i], " is ", n, ", not 1 or more");
      const bool is_halved = kind == Kind::to_real && i + 1 == axes.size();
      x = resized(x, static_cast<int>(axes[i]), is_halved ? n / 2 + 1 : n, function);
    }
    return contiguous(axes.empty() ? x : run_along(what, x, axes));
  }

  const char* function;
  Kind kind;
  /// Whether the norm "backward" divides it.
  bool is_inverse = kind == Kind::backward || kind == Kind::to_real;
};

}  // namespace

Tensor fft(const Tensor& x, const Options& options) {
  return Transform{"fft", Kind::forward}.along_axis(x, options);
}

Tensor ifft(const Tensor& x, const Options& options) {
  return Transform{"ifft", Kind::backward}.along_axis(x, options);
}

Tensor rfft(const Tensor& x, const Options& options) {
  return Transform{"rfft", Kind::from_real}.along_axis(x, options);
}

Tensor irfft(const Tensor& x, const Options& options) {
  return Transform{"irfft", Kind::to_real}.along_axis(x, options);
}

Tensor hfft(const Tensor& x, const Options& options) {
  const Tensor mirrored = x.dtype().is_complex() ? conj(x) : x;
  return Transform{"hfft", Kind::to_real, false}.along_axis(mirrored, options);
}

Tensor ihfft(const Tensor& x, const Options& options) {
  return conj(Transform{"ihfft", Kind::from_real, true}.along_axis(x, options));
}

Tensor fftn(const Tensor& x, const AxesOptions& options) {
  return Transform{"fftn", Kind::forward}.along_axes(x, options, x.ndim());
}

Tensor ifftn(const Tensor& x, const AxesOptions& options) {
  return Transform{"ifftn", Kind::backward}.along_axes(x, options, x.ndim());
}

Tensor rfftn(const Tensor& x, const AxesOptions& options) {
  return Transform{"rfftn", Kind::from_real}.along_axes(x, options, x.ndim());
}

Tensor irfftn(const Tensor& x, const AxesOptions& options) {
  return Transform{"irfftn", Kind::to_real}.along_axes(x, options, x.ndim());
}

Tensor fft2(const Tensor& x, const AxesOptions& options) {
  return Transform{"fft2", Kind::forward}.along_axes(x, options, 2);
}

Tensor ifft2(const Tensor& x, const AxesOptions& options) {
  return Transform{"ifft2", Kind::backward}.along_axes(x, options, 2);
}

Tensor rfft2(const Tensor& x, const AxesOptions& options) {
  return Transform{"rfft2", Kind::from_real}.along_axes(x, options, 2);
}

Tensor irfft2(const Tensor& x, const AxesOptions& options) {
  return Transform{"irfft2", Kind::to_real}.along_axes(x, options, 2);
}

}  // namespace plait::fft
