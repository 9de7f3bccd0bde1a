#include <cmath>
#include <deque>

#include "optim/line_search.hpp"
#include "optim/state.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/products.hpp"

namespace plait::detail {
namespace {

constexpr const char* lbfgs_name = "LBFGS";

Tensor inner_product(const Tensor& a, const Tensor& b) { return vecdot(a, b); }
double largest_magnitude(const Tensor& x) { return plait::abs(x).max().item<double>(); }

/// The tensors' elements as one new vector.
Tensor flat_copy(Tensors parts) {
  for (Tensor& part : parts) part = part.detach().flatten();
  return concat(parts);
}

}  // namespace

/// What L-BFGS remembers, over all parameters as one vector.
struct LbfgsState {
  /// One iteration's move, the change of the gradient over it, and their inner product.
  struct Pair {
    Tensor move;
    Tensor change;
    Tensor curvature;
  };

  /// Adds the latest move to the history, unless the curvature along it is not positive.
  void learn_from(const Tensor& gradient) {
    if (iterations == 0) return;
    const Tensor change = gradient - last_gradient;
    const Tensor curvature = inner_product(last_move, change);
    if (!(curvature.item<double>() > 1e-10)) return;
    history.push_back({last_move, change, curvature});
    if (std::ssize(history) > options.history_size) history.pop_front();
  }

  /// The estimate of the inverse Hessian times minus the gradient, by the two-loop recursion.
  Tensor direction_for(const Tensor& gradient) const {
    static const Formula added(
        lbfgs_name, [](Value x, Value y, Value factor) { return mul_add(y, factor, x); });
    Tensor direction = -gradient;
    if (history.empty()) return direction;
    Tensors shares(history.size());
    for (std::size_t i = history.size(); i-- > 0;) {
      shares[i] = inner_product(history[i].move, direction) / history[i].curvature;
      direction = added(direction, history[i].change, -shares[i]);
    }
    const Pair& latest = history.back();
    direction = direction * (latest.curvature / inner_product(latest.change, latest.change));
    for (std::size_t i = 0; i < history.size(); ++i) {
      const Tensor back = inner_product(history[i].change, direction) / history[i].curvature;
      direction = added(direction, history[i].move, shares[i] - back);
    }
    return direction;
  }

  void set_parameters(const Tensor& flat) const {
    std::int64_t start = 0;
    for (const Tensor& parameter : parameters) {
      parameter.assign(narrow(flat, 0, start, parameter.size()).reshape(parameter.shape()));
      start += parameter.size();
    }
  }

  Tensor flat_gradient() const {
    Tensors parts;
    for (const Tensor& x : parameters) parts.push_back(x.grad() ? *x.grad() : zeros_like(x));
    return flat_copy(parts);
  }

  Tensors parameters;
  optim::LBFGSOptions options;
  bool searches;
  std::int64_t iterations = 0;
  Tensor last_move{};
  Tensor last_gradient{};
  std::deque<Pair> history{};
};

}  // namespace plait::detail

namespace plait::optim {

using namespace detail;

LBFGS::LBFGS(const Parameters& params, const LBFGSOptions& options) {
  require_within(options.tolerance_grad, INFINITY, "tolerance_grad", lbfgs_name);
  require_within(options.tolerance_change, INFINITY, "tolerance_change", lbfgs_name);
  if (options.max_iter < 1 || options.max_eval.value_or(1) < 1 || options.history_size < 1)
    fail<ValueError>(lbfgs_name, "max_iter, max_eval and history_size must be positive");
  if (options.line_search_fn && options.line_search_fn != "strong_wolfe")
    fail<ValueError>(lbfgs_name, "the only line_search_fn is strong_wolfe, not ",
                     *options.line_search_fn);
  add(std::make_shared<OptimizerState>(lbfgs_name, params, options.lr, std::vector<const char*>(),
                                       0, [](const OptimizerState&, const Skip&) {
                                         fail<ValueError>(lbfgs_name, "step needs a closure");
                                       }));
  for (const Tensor& x : params.tensors) {
    require_one_device(params.tensors[0], x, lbfgs_name);
    if (is_narrow_float(x.dtype()))
      fail<TypeError>(lbfgs_name, x.dtype(), " is too coarse for differences of gradients");
  }
  const Tensor zero = zeros_like(flat_copy(params.tensors));
  if (zero.size() == 0) fail<ValueError>(lbfgs_name, "the parameters have no elements");
  state_ = std::make_shared<LbfgsState>(
      LbfgsState{params.tensors, options, options.line_search_fn.has_value(), 0, zero, zero});
  state_->options.line_search_fn.reset();  // It views the caller's text.
}

Tensor LBFGS::step(const std::function<Tensor()>& closure) {
  LbfgsState& state = *state_;
  const LBFGSOptions& options = state.options;
  const auto scope = no_grad();
  std::int64_t calls_left = options.max_eval.value_or(options.max_iter + options.max_iter / 4);
  const auto call = [&] {
    --calls_left;
    zero_grad();
    const GradMode recording(true);
    return closure().detach();
  };
  Tensor first_loss = call();
  require_unmoved(groups());
  LinePoint here{0, first_loss.item<double>(), 0, state.flat_gradient()};
  for (std::int64_t i = 1; largest_magnitude(here.gradient) > options.tolerance_grad; ++i) {
    state.learn_from(here.gradient);
    const Tensor direction = state.direction_for(here.gradient);
    const double first_scale =
        state.iterations > 0 ? 1 : std::min(1.0, 1 / abs(here.gradient).sum().item<double>());
    ++state.iterations;
    state.last_gradient = here.gradient;
    state.last_move = zeros_like(direction);
    const LinePoint origin{0, here.loss, inner_product(here.gradient, direction).item<double>(),
                           here.gradient};
    if (origin.slope > -options.tolerance_change) break;

    const Tensor start = flat_copy(state.parameters);
    const auto evaluate = [&](double length) {
      state.set_parameters(start + direction * length);
      const auto loss = call().item<double>();
      const Tensor gradient = state.flat_gradient();
      return LinePoint{length, loss, inner_product(gradient, direction).item<double>(), gradient};
    };
    const double reach = largest_magnitude(direction);
    here.length = first_scale * lr();
    if (state.searches) {
      here = strong_wolfe(evaluate, origin, here.length, 1e-9 / reach, calls_left);
    } else if (i < options.max_iter) {
      here = evaluate(here.length);
    }
    state.last_move = direction * here.length;
    state.set_parameters(start + state.last_move);
    if (i == options.max_iter || calls_left <= 0 ||
        reach * here.length <= options.tolerance_change ||
        std::abs(here.loss - origin.loss) < options.tolerance_change) {
      break;
    }
  }
  return first_loss;
}

std::map<std::string, Tensor> LBFGS::state_dict() const {
  const LbfgsState& state = *state_;
  const auto rows = [&](Tensor LbfgsState::Pair::* member) {
    Tensors all{narrow(expand_dims(state.last_move, 0), 0, 0, 0)};
    for (const auto& pair : state.history) all.push_back(expand_dims(pair.*member, 0));
    return concat(all);
  };
  return {{"iterations", full({}, state.iterations)},
          {"last_move", state.last_move.copy()},
          {"last_gradient", state.last_gradient.copy()},
          {"moves", rows(&LbfgsState::Pair::move)},
          {"gradient_changes", rows(&LbfgsState::Pair::change)}};
}

void LBFGS::load_state_dict(const std::map<std::string, Tensor>& state) {
  const Tensor& like = state_->last_move;
  const auto moves = state.find("moves");
  const std::int64_t count =
      moves != state.end() && moves->second.ndim() == 2 ? moves->second.shape(0) : 0;
  const Shape history{count, like.size()};
  require_state_fits(state,
                     {{"iterations", Shape()},
                      {"last_move", like.shape()},
                      {"last_gradient", like.shape()},
                      {"moves", history},
                      {"gradient_changes", history}},
                     {});
  const auto own = [&](const char* name) {
    return state.at(name).detach().astype(like.dtype(), {.device = like.device()});
  };
  LbfgsState loaded{state_->parameters, state_->options,
                    state_->searches,   state.at("iterations").item<std::int64_t>(),
                    own("last_move"),   own("last_gradient")};
  const Tensors all_moves = unstack(own("moves"));
  const Tensors changes = unstack(own("gradient_changes"));
  for (auto i = std::max<std::int64_t>(count - loaded.options.history_size, 0); i < count; ++i)
    loaded.history.push_back({all_moves[i], changes[i], inner_product(all_moves[i], changes[i])});
  *state_ = std::move(loaded);
}

}  // namespace plait::optim
