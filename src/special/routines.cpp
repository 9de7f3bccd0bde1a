// The functions that loop until they converge, or over a degree, and their derivatives.

#include "linalg/support.hpp"
#include "plait/operators.hpp"
#include "plait/special.hpp"
#include "primitives/routine.hpp"
#include "special/approximation.hpp"
#include "special/call.hpp"

namespace plait::detail {
namespace {

using Name = RoutineName;

/// The inputs are in their device's widest float.
Tensor run(const char* function, Name name, const Rules& rules, const Tensors& inputs) {
  Shape shape;
  for (const Tensor& x : inputs) broadcast_with(shape, x.shape(), function);
  return dispatch(Routine(function, name, shape), rules, inputs_of(inputs));
}

Tensor call(const char* function, Name name, const Rules& rules,
            std::initializer_list<Operand> operands) {
  const Widened wide(function, operands);
  return wide.rounded(run(function, name, rules, wide.tensors));
}

/// factor * x, or 0 if the factor is, whatever x is.
Tensor unless_zero(const Tensor& factor, const Tensor& x) {
  static const Formula formula("special", [](Value f, Value y) { return where(f == 0, 0, f * y); });
  return formula(factor, x);
}

/// The derivative of log(x^(a - 1)).
Tensor log_power_derivative(const Tensor& a, const Tensor& x) {
  static const Formula formula("special",
                               [](Value p, Value at) { return (p - 1) / where(p == 1, 1, at); });
  return formula(a, x);
}

// Each of these takes a, perhaps b, and then x.

Tensor gamma_density(const Tensors& in) {
  static const Partials partials(
      [](const Tensors& at, std::size_t /*which*/) {
        return Tensors{gamma_density(at) * (log_power_derivative(at[0], at[1]) - 1)};
      },
      {"a"});
  return run("gammainc", Name::gamma_density, partials, in);
}

Tensor beta_density(const Tensors& in) {
  static const Partials partials(
      [](const Tensors& at, std::size_t /*which*/) {
        return Tensors{beta_density(at) * (log_power_derivative(at[0], at[2]) -
                                           log_power_derivative(at[1], 1 - at[2]))};
      },
      {"a", "b"});
  return run("betainc", Name::beta_density, partials, in);
}

/// Of a degree, the number of derivatives, the order of `lpmv` whose constant is included, and x.
Tensor legendre(const char* function, const Tensors& in) {
  static const Partials partials(
      [](const Tensors& at, std::size_t /*which*/) {
        return Tensors{legendre("eval_legendre", {at[0], at[1] + 1, at[2], at[3]})};
      },
      {"the degree", "the order", "the order"});
  return run(function, Name::legendre, partials, in);
}

/// Of a degree, an order, and the polar angle.
Tensor spherical_legendre(const Tensors& in) {
  static const Formula ladder(
      "sph_harm_y", [](Value n, Value m) { return sqrt(maximum((n - m) * (n + m + 1), 0)) * 0.5; });
  static const Partials partials(
      [](const Tensors& at, std::size_t /*which*/) {
        const Tensor &n = at[0], &m = at[1], &theta = at[2];
        return Tensors{ladder(n, m) * spherical_legendre({n, m + 1, theta}) -
                       ladder(n, -m) * spherical_legendre({n, m - 1, theta})};
      },
      {"the degree", "the order"});
  return run("sph_harm_y", Name::spherical_legendre, partials, in);
}

}  // namespace
}  // namespace plait::detail

namespace plait::special {

using namespace detail;

Tensor gammainc(const Operand& a, const Operand& x) {
  static const Partials partials(
      [](const Tensors& at, std::size_t /*which*/) { return Tensors{gamma_density(at)}; }, {"a"});
  return call("gammainc", Name::gammainc, partials, {a, x});
}

Tensor gammaincc(const Operand& a, const Operand& x) {
  static const Partials partials(
      [](const Tensors& at, std::size_t /*which*/) { return Tensors{-gamma_density(at)}; }, {"a"});
  return call("gammaincc", Name::gammaincc, partials, {a, x});
}

Tensor gammaincinv(const Operand& a, const Operand& y) {
  static const Partials partials(
      [](const Tensors& at, std::size_t /*which*/) {
        return Tensors{1 / gamma_density({at[0], gammaincinv(at[0], at[1])})};
      },
      {"a"});
  return call("gammaincinv", Name::gammaincinv, partials, {a, y});
}

Tensor betainc(const Operand& a, const Operand& b, const Operand& x) {
  static const Partials partials(
      [](const Tensors& at, std::size_t /*which*/) { return Tensors{beta_density(at)}; },
      {"a", "b"});
  return call("betainc", Name::betainc, partials, {a, b, x});
}

Tensor betaincinv(const Operand& a, const Operand& b, const Operand& y) {
  static const Partials partials(
      [](const Tensors& at, std::size_t /*which*/) {
        return Tensors{1 / beta_density({at[0], at[1], betaincinv(at[0], at[1], at[2])})};
      },
      {"a", "b"});
  return call("betaincinv", Name::betaincinv, partials, {a, b, y});
}

Tensor hyp1f1(const Operand& a, const Operand& b, const Operand& x) {
  static const Partials partials(
      [](const Tensors& at, std::size_t /*which*/) {
        const Tensor shifted = hyp1f1(at[0] + 1, at[1] + 1, at[2]);
        return Tensors{unless_zero(at[0], shifted / at[1])};
      },
      {"a", "b"});
  return call("hyp1f1", Name::hyp1f1, partials, {a, b, x});
}

Tensor hyp2f1(const Operand& a, const Operand& b, const Operand& c, const Operand& x) {
  static const Partials partials(
      [](const Tensors& at, std::size_t /*which*/) {
        const Tensor shifted = hyp2f1(at[0] + 1, at[1] + 1, at[2] + 1, at[3]);
        return Tensors{unless_zero(at[0] * at[1], shifted / at[2])};
      },
      {"a", "b", "c"});
  return call("hyp2f1", Name::hyp2f1, partials, {a, b, c, x});
}

Tensor eval_legendre(const Operand& n, const Operand& x) {
  const Widened wide("eval_legendre", {n, 0, 0, x});
  return wide.rounded(legendre("eval_legendre", wide.tensors));
}

Tensor lpmv(const Operand& m, const Operand& v, const Operand& x) {
  static const Formula size("lpmv", Op::abs);
  static const Formula join("lpmv", [](Value order, Value at, Value derivative) {
    // See `legendre_factor`. The whole power may underflow although the result does not.
    const Value unit = linalg::power_of_two(maximum(order, 1));
    const Value base = where(order == 0, 1, (1 - at) * (1 + at) * unit * unit);
    const Value part = floor(abs(order) * 0.25);
    return where(base < 0, undefined,
                 pow(base, part) * derivative * pow(base, abs(order) * 0.5 - part));
  });
  const Widened wide("lpmv", {m, v, x});
  const Tensor &order = wide.tensors[0], &degree = wide.tensors[1], &at = wide.tensors[2];
  return wide.rounded(join(order, at, legendre("lpmv", {degree, size(order), order, at})));
}

Tensor sph_harm_y(const Operand& n, const Operand& m, const Operand& theta, const Operand& phi) {
  static const Formula turn("sph_harm_y", [](Value real, Value order, Value polar, Value azimuth) {
    // As in SciPy, the polar angle counts only through its cosine.
    const Value size = where(is_odd(order) & (sin(polar) < 0), -real, real);
    return make_complex(size * cos(order * azimuth), size * sin(order * azimuth));
  });
  const Widened wide("sph_harm_y", {n, m, theta, phi});
  const Tensors& at = wide.tensors;
  return turn(spherical_legendre({at[0], at[1], at[2]}), at[1], at[2], at[3])
      .astype(result_type(wide.dtype, complex64), {.copy = false});
}

}  // namespace plait::special
