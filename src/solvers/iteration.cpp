#include "solvers/iteration.hpp"

#include <limits>

#include "platform/interrupt.hpp"
#include "solvers/implicit.hpp"

namespace plait {
namespace detail::solvers {
namespace {

/// A system, and when to stop solving it.
struct Problem {
  Method method;
  Operator a;
  std::optional<Operator> m;
  double rtol;
  double atol;
  int64_t maxiter;
};

/// One solve, without gradients.
class Iteration {
 public:
  Iteration(const Problem& problem, const Tensor& b, const Tensor& x0, Callback callback)
      : problem_(problem),
        a_(problem.a.for_iterating()),
        run_(problem.method.run),
        callback_(std::move(callback)),
        b_(b),
        tolerance_(std::max(problem.rtol * length_of(b), problem.atol)),
        r_(b - a_(x0)) {
    if (problem.m) m_ = problem.m->for_iterating();
    result_.x = x0.astype(r_.dtype());
    result_.residual = length_of(r_);
  }

  SolveResult run() {
    std::optional<Reason> reason;
    if (!std::isfinite(result_.residual)) reason = Reason::not_finite;
    take_zero_if_exact();
    while (!reason) {
      if (result_.residual <= tolerance_) {
        reason = Reason::converged;
      } else if (result_.iterations >= problem_.maxiter) {
        reason = Reason::maxiter;
      } else {
        reason = run_pass();
        if (reason && rescale()) reason.reset();
      }
    }
    result_.reason = *reason;
    result_.converged = reason == Reason::converged;
    return std::move(result_);
  }

 private:
  /// From another guess, no iteration would reach the solution for b = 0 exactly.
  void take_zero_if_exact() {
    if (tolerance_ > 0 || !std::isfinite(result_.residual) || length_of(b_) > 0) return;
    result_.x = zeros_like(result_.x);
    result_.residual = 0;
  }

  /// Whether a pass may have failed because the squares of A's products left the range. Later ones
  /// then see A in a unit of its own size.
  bool rescale() {
    if (unit_ != 1 || m_) return false;
    const double size = length_of(a_(r_ / result_.residual));
    const int ordinary = std::ilogb(finfo(r_.dtype()).max) / 8;
    if (!std::isnormal(size) || std::abs(std::ilogb(size)) < ordinary) return false;
    unit_ = std::ldexp(1.0, std::ilogb(size));
    const auto divided = [unit = unit_](const Operator& a) {
      return [a, unit](const Tensor& x) { return a(x) / unit; };
    };
    scaled_ = Operator(divided(a_), divided(a_.adjoint())).named("A", problem_.method.function);
    run_ = problem_.method.run;
    return true;
  }

  /// Why no pass can follow this one, if the residual has not fallen.
  std::optional<Reason> run_pass() {
    const double scale = result_.residual;
    const double eps = epsilon(r_.dtype());
    const auto count = [&](double length, const std::function<Tensor()>& correction) {
      check_for_interrupt();
      result_.history.push_back(length * scale);
      if (callback_) callback_(plus_scaled(result_.x, scale / unit_, correction()));
      return ++result_.iterations < problem_.maxiter;
    };
    const double target = std::max(margin_ * tolerance_ / scale, eps);
    Pass pass{problem_.method.function, scaled_ ? *scaled_ : a_, m_, target, 1 / eps, count};
    const Tensor x = plus_scaled(result_.x, scale / unit_, run_(pass, r_ / scale));
    const Tensor r = b_ - a_(x);
    const double length = length_of(r);
    // An estimate that was too hopeful once is asked for more from now on.
    if (pass.end == Pass::End::reached) margin_ = 0.25;

    const double enough = pass.end == Pass::End::reached ? 0.9 : 1 - 8 * eps;
    const bool has_fallen = length <= tolerance_ || length < enough * scale;
    const bool is_last = pass.end == Pass::End::exhausted && std::isfinite(length);
    if (length < scale || is_last) {
      result_.x = x;
      result_.residual = length;
      r_ = r;
    }
    if (has_fallen || is_last) return std::nullopt;
    if (pass.end == Pass::End::diverged) return Reason::diverged;
    if (pass.end == Pass::End::broken || !std::isfinite(length)) {
      const Tensor probe = pass.multiply(pass.precondition(r_ / result_.residual));
      return std::isfinite(length_of(probe)) ? Reason::breakdown : Reason::not_finite;
    }
    return pass.has_more_to_try ? std::nullopt : std::optional(Reason::stalled);
  }

  const Problem& problem_;
  Operator a_;
  /// A over `unit_`, if that is not 1.
  std::optional<Operator> scaled_;
  double unit_ = 1;
  std::optional<Operator> m_;
  std::function<Tensor(Pass&, Tensor)> run_;
  Callback callback_;
  Tensor b_;
  double tolerance_;
  /// The fraction of the tolerance that a pass aims for.
  double margin_ = 1;
  Tensor r_;
  SolveResult result_;
};

Problem adjoint_of(Problem problem) {
  if (problem.method.is_hermitian) return problem;
  problem.a = problem.a.for_iterating().adjoint();
  if (problem.m) problem.m = problem.m->adjoint();
  return problem;
}

/// The system whose solutions are derivatives.
LinearSystem system_of(const Problem& problem) {
  const auto solve = [problem](const Tensor& b, bool is_adjoint) {
    const double size = length_of(b);
    if (!std::isfinite(size)) return full_like(b, std::numeric_limits<double>::quiet_NaN());
    const SolveResult found =
        Iteration(is_adjoint ? adjoint_of(problem) : problem, b, zeros_like(b), {}).run();
    const bool is_at_rounding =
        found.reason == Reason::stalled && found.residual <= std::sqrt(epsilon(b.dtype())) * size;
    if (!found.converged && !is_at_rounding) {
      fail<LinAlgError>(problem.method.function, "the equations of a derivative were not solved (",
                        to_string(found.reason), " after ", found.iterations,
                        " iterations, with a relative residual of ", found.residual / size, ')');
    }
    return found.x;
  };
  const auto multiply = [a = problem.a](const Tensor& x, bool is_adjoint) {
    return is_adjoint ? a.adjoint()(x) : a(x);
  };
  return {problem.method.function, solve, multiply};
}

/// The solution with its derivatives, which throw unless it has converged.
Tensor with_derivatives(const SolveResult& result, Problem problem, const Tensor& b) {
  if (!is_grad_enabled()) return result.x;
  // A derivative has other units than b, so its tolerance is only relative.
  if (problem.atol > 0) {
    problem.rtol =
        std::max(problem.rtol, std::min(problem.atol / length_of(b.detach()), SolveOptions().rtol));
  }
  problem.atol = 0;
  problem.maxiter = std::max(problem.maxiter, ample_iterations(b.size()));
  LinearSystem system = system_of(problem);
  if (!result.converged) {
    system.solve = [function = system.function, why = result.reason](auto&, bool) -> Tensor {
      fail<LinAlgError>(function, "x has no gradient, since it did not converge (", to_string(why),
                        ')');
    };
  }
  return system.solved_by(result.x, as_type(b, result.x.dtype()));
}

}  // namespace

bool Pass::accepts(const Tensor& squared_length) {
  return accepts(std::sqrt(squared_length.item<double>()));
}

bool Pass::accepts(double length) {
  estimate = length;
  if (!std::isfinite(length)) end = End::broken;
  return end != End::broken;
}

bool Pass::is_over(const std::function<Tensor()>& correction) {
  if (!count(estimate, correction)) end = End::exhausted;
  if (estimate <= target && end != End::exhausted) end = End::reached;
  if (estimate > limit) end = End::diverged;
  return end != End::restart;
}

Tensor Pass::checked(const Tensor& product, const Tensor& x) const {
  if (product.dtype().is_complex() && !x.dtype().is_complex())
    fail<TypeError>(function, "M is complex, but A and b are real; make b complex too");
  return as_type(product, x.dtype());
}

SolveResult iterate(const Method& method, const Operator& a, const Tensor& b,
                    const SolveOptions& options) {
  const char* function = method.function;
  Problem problem{method,       a.named("A", function),
                  {},           options.rtol,
                  options.atol, options.maxiter.value_or(ample_iterations(b.size()))};
  check_at_least(problem.rtol, 0, "rtol", function);
  check_at_least(problem.atol, 0, "atol", function);
  check_at_least(problem.maxiter, 0, "maxiter", function);
  problem.a.check_square_for(b, "b");
  if (options.M) {
    problem.m = Operator::of(*options.M).named("M", function);
    problem.m->check_square_for(b, "b");
  }
  if (options.x0 && (options.x0->shape() != b.shape() || options.x0->device() != b.device())) {
    fail<ValueError>(function, "x0 must be like b, which is ", b.shape(), " on ", b.device(),
                     ", but is ", options.x0->shape(), " on ", options.x0->device());
  }
  SolveResult result = [&] {
    const auto scope = no_grad();
    const Tensor right = working(b.detach());
    const Tensor x0 = options.x0 ? options.x0->detach() + zeros_like(right) : zeros_like(right);
    return Iteration(problem, right, x0, options.callback).run();
  }();
  result.x = with_derivatives(result, problem, b);
  return result;
}

Tensor solve_for_derivative(const Method& method, const Operator& a, const Tensor& b, double rtol,
                            bool is_adjoint) {
  return system_of({method, a, {}, rtol, 0, ample_iterations(b.size())})(b, is_adjoint);
}

Tensor squared_length(const Tensor& x) {
  static const Formula squared("solve", [](Value z) {
    return z.dtype().is_complex() ? real(z) * real(z) + imag(z) * imag(z) : z * z;
  });
  return squared.bind(x).reduce(Combine::add, AxisSet(0, 1, "solve"), false);
}

Tensor plus_scaled(const Tensor& y, const Operand& factor, const Tensor& x) {
  static const Formula sum("solve", [](Value a, Value f, Value b) { return a + f * b; });
  return sum(y, factor, x);
}

}  // namespace detail::solvers

std::string_view sparse::linalg::to_string(Reason reason) {
  static constexpr std::array names{"converged", "maxiter",  "stalled",
                                    "breakdown", "diverged", "not_finite"};
  return names.at(static_cast<std::size_t>(reason));
}

}  // namespace plait
