// Gamma numbers, and their derivative in the concentration.

#include "random/log_gamma.hpp"

#include "plait/creation.hpp"
#include "plait/operators.hpp"
#include "random/rejection.hpp"

namespace plait::detail {
namespace {

/// Marsaglia and Tsang's method rejects 4.84% at a concentration of 1, and fewer above.
constexpr double gamma_rejection_rate = 0.05;
/// These give derivatives a relative error below 1e-10.
constexpr std::int64_t quadrature_nodes = 96;
constexpr double quadrature_step = 1.0 / 12;

/// A gamma number of concentration a below 1 is one of a + 1, times a uniform to the power 1 / a.
Value raised(const Value& concentration) {
  const Value a = typed(concentration);
  return where(a < 1, a + 1, a);
}

/// Marsaglia and Tsang, "A Simple Method for Generating Gamma Variables" (2000). The candidate is
/// log(x / a), which keeps its digits however large a is.
Value gamma_trial(const Block& block, Value concentration) {
  const auto uniform = [&](int word, const Value& more_bits) {
    const Value whole = convert(join_words(block[word], more_bits) >> 12, concentration.dtype());
    return minimum(whole * 0x1p-52 + 0x1p-53, 1 - finfo(whole.dtype()).eps / 2);
  };
  // The last word is shared out, to give 48, 40 and 40 bits.
  const Value z =
      normal_pair(uniform(0, block[3] & 0xFFFF0000), uniform(1, block[3] >> 8 << 24))[0];
  const Value a = raised(concentration);
  const Value d = a - 1.0 / 3;
  const Value offset = z / (3 * sqrt(d));
  const Value log_cube = 3 * log1p(offset);
  const Value bound = z * z * 0.5 - d * exp_remainder(log_cube);
  const Value is_rejected = (offset <= -1) | (log(uniform(2, block[3] << 24)) > bound);
  return where(is_rejected, rejected, log_cube + log1p(-1.0 / 3 / a));
}

/// log(a) - digamma(a), by ten steps of the recurrence and then the asymptotic series.
Value digamma_gap(const Value& a) {
  const Value r = 1 / (a + 10);
  const Value s = r * r;
  Value gap = r * 0.5 + s * (1.0 / 12 - s * (1.0 / 120 - s * (1.0 / 252 - s * (1.0 / 240))));
  for (int i = 0; i < 10; ++i) gap = gap + 1 / (a + i);
  return gap - log1p(10 / a);
}

/// The derivative in a of log(x / a), for the x whose quantile stays as it is.
///
/// That of y = log(x) is the integral of |s - digamma(a)| p(s) / p(y), for y's density p, from y
/// away from digamma(a). It is taken by the trapezoidal rule in t, where |s - y| is a multiple of
/// exp(t - exp(-t)).
Tensor log_ratio_slope(const Tensor& concentration, const Tensor& log_ratio) {
  static const Formula rule("gamma", [](Value position) {
    const Value t = position * quadrature_step - 3.25;
    const Value node = exp(t - exp(-t));
    return Values{node, node * (1 + exp(-t)) * quadrature_step};
  });
  static const Formula set_up("gamma", [](Value given, Value w) {
    const Value a = raised(given);
    const Value centred = w + digamma_gap(a);
    const Value excess = a * expm1(w);
    return Values{a, centred, excess,
                  stop_gradient(copysign(1 / (abs(excess) + sqrt(a)), centred))};
  });
  static const Formula term(
      "gamma", [](Value node, Value weight, Value a, Value centred, Value excess, Value reach) {
        const Value r = minimum(node * reach, 80);  // Beyond it the terms are 0.
        return weight * reach * (centred + r) * exp(-excess * expm1(r) - a * exp_remainder(r));
      });
  const Shape column = joined({quadrature_nodes}, Shape(log_ratio.shape().size(), 1));
  const Tensor positions =
      arange(quadrature_nodes, {log_ratio.dtype(), log_ratio.device()}).reshape(column);
  const Tensors nodes = rule.bind(positions).run_all();
  const Tensors at = set_up.bind(concentration, log_ratio).run_all();
  return term.bind(nodes[0], nodes[1], at[0], at[1], at[2], at[3])
             .reduce(Combine::add, AxisSet(0, positions.ndim(), "gamma"), false) -
         1 / at[0];
}

/// For a step from the concentration and the accepted candidates to those candidates.
const struct QuantileRules final : Rules {
  void save(Node& node) const override {
    node.save_input(0);
    node.save_outputs();
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& /*wanted*/) const override {
    const Tensor terms = cotangents[0] * log_ratio_slope(node.input(0), node.output(0));
    return {sum_to_shape(terms, node.input_spec(0).shape), Tensor()};
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return {tangents[0] * log_ratio_slope(node.input(0), node.output(0))};
  }
} quantile_rules;

}  // namespace

Tensor draw_log_gamma(const Parameter& concentration, const Draw& request) {
  static const Sampler trial = Sampler::of<gamma_trial>("gamma");
  static const Formula linked("gamma", [](Value /*given*/, Value w) { return w; });
  static const Formula finish("gamma", [](Value given, Value w, Value exponential) {
    const Value a = typed(given);
    return (log(raised(a)) + w) * (1 / log_unit) -
           where(a < 1, exponential, 0) / (minimum(a, 1) * log_unit);
  });
  Tensor log_ratio = first_accepted(trial, gamma_rejection_rate, {concentration}, request);
  if (concentration.tensor.defined() && is_tracked({&concentration.tensor})) {
    const MapCall link = linked.bind(concentration, log_ratio);
    log_ratio = dispatch(link.map, quantile_rules, link.inputs);
  }
  return finish(concentration, log_ratio,
                random::exponential(request.widened(request.shape).options()));
}

}  // namespace plait::detail
