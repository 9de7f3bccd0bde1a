// The statistics that are means of products of deviations.

#include "ops/kit/formula.hpp"
#include "ops/reductions/offsets.hpp"
#include "plait/manipulation.hpp"
#include "plait/products.hpp"
#include "plait/statistics.hpp"
#include "statistics/checks.hpp"

namespace plait {

using detail::Combine;
using detail::fail;
using detail::Formula;
using detail::Value;

namespace {

/// The deviation from a mean that is given in two parts, or 0 for a NaN that is left out.
Value deviation(const Value& x, const Value& centre, const Value& remainder, const Value& omits) {
  return where(isnan(x) & omits, 0, (x - centre) - remainder);
}

/// Means of powers of x's deviations, in units of the standard one so that they cannot overflow.
class Moments {
 public:
  Moments(const Tensor& x, const Axes& axis, bool omits, const char* function)
      : dtype_(detail::inexact_type(x.dtype())), axes_(axis, x.ndim(), function), omits_(omits) {
    static const Formula shifted("skew", detail::offset);
    static const Formula is_number("skew",
                                   [](Value element) { return convert(~isnan(element), int64); });
    static const Formula first("skew",
                               [](Value element, Value centre, Value remainder, Value skips) {
                                 return deviation(element, centre, remainder, skips);
                               });
    static const Formula second(
        "skew", [](Value element, Value centre, Value remainder, Value skips) {
          const Value distance = deviation(element, centre, remainder, skips);
          return distance * distance;
        });
    detail::require_real(x, function);
    // A float cannot be the origin, since it may be a NaN that is left out.
    const Tensor origin =
        x.dtype().is_floating() ? zeros({}, {x.dtype(), x.device()}) : first_along(x, axes_);
    x_ = shifted(x, origin, units_along(x, axes_, detail::compute_type(dtype_)));
    count_ = omits ? is_number.bind(x).reduce(Combine::add, axes_, true)
                   : full({}, reduced_count(x.shape(), axes_), {.device = x.device()});
    centre_ = mean_of(first.bind(x_.detach(), 0, 0, omits));
    // What rounding the mean lost, to which odd moments are sensitive.
    remainder_ = mean_of(first.bind(x_, centre_, 0, omits));
    scale_ = rsqrt(mean_of(second.bind(x_, centre_, remainder_, omits)));
  }

  /// `finish` of the mean of `power`, the count and `more`. `power` takes an element, the mean in
  /// two parts, whether to omit NaN, and the inverse of the standard deviation.
  template <class... More>
  Tensor statistic(const Formula& power, bool keepdims, const Formula& finish,
                   const More&... more) const {
    const Tensor moment = mean_of(power.bind(x_, centre_, remainder_, omits_, scale_));
    return finish(moment, count_.astype(moment.dtype()), more...)
        .astype(dtype_, {.copy = false})
        .reshape(reduced_shape(x_.shape(), axes_, keepdims));
  }

 private:
  Tensor mean_of(const detail::MapCall& terms) const {
    return terms.reduce(Combine::add, axes_, true) / count_;
  }

  DType dtype_;
  detail::AxisSet axes_;
  bool omits_;
  /// The elements, as their `offset`.
  Tensor x_;
  Tensor count_;
  Tensor centre_;
  Tensor remainder_;
  Tensor scale_;
};

/// For x and for y if it is given, a matrix with a row for each variable.
Tensors variables(const Tensor& x, const CovOptions& options, const char* function) {
  const auto as_rows = [&](const Tensor& given) {
    if (given.ndim() > 2) fail<ValueError>(function, given.shape(), " has more than two axes");
    if (given.ndim() < 2) return given.reshape({1, given.size()});
    return options.rowvar ? given : given.T();
  };
  if (!options.y) return {as_rows(x)};
  Tensors parts{as_rows(x), as_rows(*options.y)};
  if (parts[0].shape(1) != parts[1].shape(1)) {
    fail<ValueError>(function, "x has ", parts[0].shape(1), " observations but y has ",
                     parts[1].shape(1));
  }
  return parts;
}

/// One weight for each observation as `dtype`, by default 1.
Tensor weights_for(const Tensor& rows, const std::optional<Tensor>& given, DType dtype,
                   const char* name) {
  const Shape shape{rows.shape(1)};
  if (!given) return broadcast_to(ones({}, {dtype, rows.device()}), shape);
  if (given->shape() != shape) {
    fail<ValueError>("cov", name, " is ", given->shape(), " but must be ", shape);
  }
  detail::require_real(*given, "cov");
  detail::require_all(~(*given < 0), "cov: weights cannot be negative");
  return given->astype(dtype, {.copy = false});
}

struct Covariances {
  /// Not yet rounded to a narrow float, and with each variable measured in its unit.
  Tensor matrix;
  /// A column.
  Tensor units;
  /// Of the results.
  DType dtype;
};

Covariances covariances(const Tensors& parts, const CovOptions& options, const char* function) {
  static const Formula weighted("cov", [](Value x, Value weight) { return conj(x) * weight; });
  if (options.fweights && !options.fweights->dtype().is_integer()) {
    fail<TypeError>("cov", "fweights must be integers, not ", options.fweights->dtype());
  }
  const DType dtype =
      detail::inexact_type(detail::promote(parts[0].dtype(), parts.back().dtype(), function));
  const DType wide = detail::compute_type(dtype);
  const Tensor importance =
      weights_for(parts[0], options.aweights, detail::real_type(wide), "aweights");
  const Tensor weights =
      weights_for(parts[0], options.fweights, detail::real_type(wide), "fweights") * importance;
  detail::RowOffsets rows(parts[0], weights);
  if (parts.size() > 1) {
    const detail::RowOffsets more(parts[1], weights);
    rows.values = concat({rows.values, more.values});
    rows.units = concat({rows.units, more.units});
  }
  const Tensor total = weights.sum();
  const auto less_mean = [&](const Tensor& x) {
    return x - expand_dims(vecdot(weights, x) / total, 1);
  };
  const Tensor centred = less_mean(rows.values);
  const std::int64_t ddof = options.ddof.value_or(options.bias ? 0 : 1);
  const Tensor divisor =
      total - (options.aweights ? vecdot(weights, importance) / total : ones_like(total)) * ddof;
  const bool is_plain = !options.fweights && !options.aweights && !wide.is_complex();
  const Tensor sums = matmul(centred, (is_plain ? centred : weighted(centred, weights)).T());
  return {sums / maximum(divisor, 0), rows.units, dtype};
}

}  // namespace

Tensor skew(const Tensor& x, const SkewOptions& options) {
  static const Formula cube(
      "skew", [](Value element, Value centre, Value remainder, Value omits, Value scale) {
        const Value z = deviation(element, centre, remainder, omits) * scale;
        return z * z * z;
      });
  static const Formula finish("skew", [](Value moment, Value n, Value bias) {
    return moment * where(bias | (n < 3), 1, sqrt(n * (n - 1)) / (n - 2));
  });
  const bool omits = detail::omits_nan(x, options.nan_policy, "skew", "skew: x holds a NaN");
  return Moments(x, options.axis, omits, "skew")
      .statistic(cube, options.keepdims, finish, options.bias);
}

Tensor kurtosis(const Tensor& x, const KurtosisOptions& options) {
  static const Formula fourth_power(
      "kurtosis", [](Value element, Value centre, Value remainder, Value omits, Value scale) {
        const Value z = deviation(element, centre, remainder, omits) * scale;
        return (z * z) * (z * z);
      });
  static const Formula finish("kurtosis", [](Value moment, Value n, Value bias, Value fisher) {
    const Value is_plain = bias | (n < 4);
    const Value factor = where(is_plain, 0, (n - 1) / (n - 2) / (n - 3));
    const Value excess = where(is_plain, moment - 3, factor * ((n + 1) * (moment - 3) + 6));
    return where(fisher, excess, excess + 3);
  });
  const bool omits =
      detail::omits_nan(x, options.nan_policy, "kurtosis", "kurtosis: x holds a NaN");
  return Moments(x, options.axis, omits, "kurtosis")
      .statistic(fourth_power, options.keepdims, finish, options.bias, options.fisher);
}

Tensor cov(const Tensor& x, const CovOptions& options) {
  static const Formula unscaled("cov", [](Value both, Value first, Value second, Value to) {
    // Of a large unit and a small one, either alone could leave the range.
    const Value product = first * second;
    const Value fits = (product >= finfo(product.dtype()).smallest_normal) & ~isinf(product);
    return cast(both * where(fits, product, first) * where(fits, 1, second), to.dtype());
  });
  const auto [matrix, units, dtype] = covariances(variables(x, options, "cov"), options, "cov");
  return squeeze(unscaled(matrix, units, units.T(), dtype));
}

Tensor corrcoef(const Tensor& x, const CorrcoefOptions& options) {
  static const Formula scaled("corrcoef", [](Value both, Value first, Value second, Value to) {
    const auto clipped = [](const Value& part) { return where(abs(part) > 1, sign(part), part); };
    const Value r = both / sqrt(real(first)) / sqrt(real(second));
    return cast(
        r.dtype().is_complex() ? make_complex(clipped(real(r)), clipped(imag(r))) : clipped(r),
        to.dtype());
  });
  const CovOptions population{.y = options.y, .rowvar = options.rowvar, .bias = true};
  const auto [matrix, units, dtype] =
      covariances(variables(x, population, "corrcoef"), population, "corrcoef");
  const Tensor variances = diag(matrix);
  return squeeze(scaled(matrix, expand_dims(variances, 1), variances, dtype));
}

}  // namespace plait
