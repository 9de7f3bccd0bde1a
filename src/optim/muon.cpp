#include <cmath>

#include "ops/products/fused_matmul.hpp"
#include "optim/master.hpp"
#include "optim/state.hpp"
#include "plait/linalg.hpp"
#include "plait/products.hpp"

namespace plait::optim {

using namespace detail;

namespace {

constexpr const char* muon_name = "Muon";

/// own * x + other * (a · b), rounded once.
Tensor blended_product(const Tensor& x, double own, const Tensor& a, const Tensor& b,
                       double other) {
  static const Formula blend(muon_name, [](Value sum, Value term, Value first, Value second) {
    return cast(mul_add(sum, second, widen(term) * first), term.dtype());
  });
  const ProductCall product(a, b, muon_name);
  return product.finish(blend.bind(product.sums(), x, own, other));
}

/// The matrix with its singular values brought near 1, by the Newton-Schulz iteration.
Tensor nearly_orthogonal(const Tensor& matrix, const MuonOptions& options) {
  static const Formula normalized(muon_name, [](Value x, Value norm, Value eps, Value to) {
    return cast(x / maximum(norm, eps), to.dtype());
  });
  const auto [a, b, c] = options.ns_coefficients;
  // The Gram matrix of the shorter side is the smaller.
  const bool is_tall = matrix.shape(0) > matrix.shape(1);
  Tensor x = normalized(matrix, linalg::vector_norm(matrix), options.eps, options.ns_dtype);
  for (std::int64_t i = 0; i < options.ns_steps; ++i) {
    const Tensor gram = is_tall ? matmul(x.T(), x) : matmul(x, x.T());
    const Tensor factor = blended_product(gram, b, gram, gram, c);
    x = is_tall ? blended_product(x, a, x, factor, 1) : blended_product(x, a, factor, x, 1);
  }
  return x;
}

void muon_step(const OptimizerState& state, const Skip& skip, const MuonOptions& options,
               bool matches_adamw) {
  static const Formula count(
      muon_name, [](Value step, Value skips, Value /*wide*/) { return counted(step, skips); });
  // The update is (1 - share) of the gradient and `share` of the new momentum.
  static const Formula direction(
      muon_name, [](Value gradient, Value buffer, Value momentum, Value share) {
        return mul_add((buffer - widen(gradient)) * momentum, share, widen(gradient));
      });
  static const Formula update(
      muon_name, [](Value parameter, Value master, Value gradient, Value buffer, Value orthogonal,
                    Value momentum, Value rate, Value factor, Value decay, Value skips) {
        const Value start = precise_value(parameter, master);
        const Value moved =
            start - mul_add(convert(orthogonal, buffer.dtype()), factor, start * decay) * rate;
        const Value velocity = mul_add(buffer - widen(gradient), momentum, widen(gradient));
        return updated(parameter, master, moved, {{buffer, velocity}}, skips);
      });

  const HostNumber rate = state.live_rate();
  for (const auto& [slot, gradient] : state.begin_step(count, skip, {})) {
    const Tensor& parameter = slot->parameter;
    const Tensor& buffer = slot->moments[0];
    if (parameter.size() == 0) continue;
    const Tensor matrix =
        direction(gradient, buffer, options.momentum, options.nesterov ? options.momentum : 1)
            .flatten(1);
    const auto rows = static_cast<double>(matrix.shape(0));
    const auto columns = static_cast<double>(matrix.shape(1));
    const double factor = matches_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                                        : std::sqrt(std::max(1.0, rows / columns));
    // One at a time, so that only one matrix's intermediates are alive.
    update
        .bind(parameter, slot->master_or_none(), gradient, buffer,
              nearly_orthogonal(matrix, options).reshape(parameter.shape()), options.momentum,
              rate.in(buffer.dtype(), parameter.device()), factor, options.weight_decay,
              skip.on(parameter.device()))
        .run_into(slot->written());
  }
}

}  // namespace

void Muon::add_param_group(const Parameters& params, const MuonOptions& options) {
  require_within(options.weight_decay, INFINITY, "weight_decay", muon_name);
  require_within(options.momentum, 1, "momentum", muon_name);
  require_within(options.eps, INFINITY, "eps", muon_name);
  require_within(static_cast<double>(options.ns_steps), 100, "ns_steps", muon_name);
  if (!options.ns_dtype.is_floating() || options.ns_dtype.itemsize() < 2)
    fail<TypeError>(muon_name, "ns_dtype must be a float of 16 bits or more, not ",
                    options.ns_dtype);
  const bool matches_adamw = options.adjust_lr_fn == "match_rms_adamw";
  if (!matches_adamw && options.adjust_lr_fn != "original") {
    fail<ValueError>(muon_name, "adjust_lr_fn \"", options.adjust_lr_fn,
                     "\" is neither original nor match_rms_adamw");
  }
  for (std::size_t i = 0; i < params.tensors.size(); ++i) {
    if (params.tensors[i].ndim() >= 2) continue;
    fail<ValueError>(muon_name, "parameter ", label_of(params, i), " is ",
                     params.tensors[i].shape(),
                     ", no matrix; give vectors to another optimizer, such as AdamW");
  }
  add(std::make_shared<OptimizerState>(muon_name, params, options.lr,
                                       std::vector{"momentum_buffer"}, 0,
                                       [=](const OptimizerState& state, const Skip& skip) {
                                         muon_step(state, skip, options, matches_adamw);
                                       }));
}

}  // namespace plait::optim
