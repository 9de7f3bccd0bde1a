#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "plait/module.hpp"

#pragma GCC visibility push(default)
namespace plait {

namespace detail {
class OwnershipWalk;
struct OptimizerState;
struct LbfgsState;
}  // namespace detail

namespace optim {

/// What an optimizer trains: tensors, tensors with names, or a layer's parameters with theirs.
struct Parameters {
  Parameters(std::initializer_list<Tensor> list) : tensors(list) {}
  Parameters(std::vector<Tensor> list) : tensors(std::move(list)) {}
  Parameters(const nn::NamedParameters& named);
  Parameters(const std::map<std::string, Tensor>& named)
      : Parameters(nn::NamedParameters(named.begin(), named.end())) {}
  Parameters(const nn::Module& layer) : Parameters(layer.named_parameters()) {}

  std::vector<Tensor> tensors;
  /// One for each tensor, or none.
  std::vector<std::string> names;
};

/// Options of `Optimizer::step`.
struct StepOptions {
  bool skip_nonfinite = false;
};

/// What the optimizers share. A step updates many parameters in each kernel and never waits for the
/// device. State is kept in at least `float32`. Parameters come in groups, each with its options.
///
/// A parameter i of a narrower float has `float32` master values, `"i.master"`, which take the
/// updates and which it is the rounding of. An element that is given another value between steps
/// goes on from that value.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// The learning rate of a group, by default the first. Throws `IndexError` if there is none.
  double lr(std::size_t group = 0) const;
  /// Sets the first group's rate, and keeps the others in the proportions that they were given.
  /// Compiled steps and graphs see it. Throws `ValueError` for a negative one, or if the first
  /// group was given a rate of 0 and another was not.
  void set_lr(double lr);
  /// Sets the rate of one group. Throws as `lr` and `set_lr` do.
  void set_group_lr(std::size_t group, double lr);

  /// Updates, in place, each parameter that has a gradient. With `skip_nonfinite`, an infinity or a
  /// NaN in any gradient leaves all parameters and state as they were, and the result is a boolean
  /// on the device that says whether it did. Throws `ValueError` if the parameters' layer has been
  /// moved since the optimizer was made.
  std::optional<Tensor> step(StepOptions options = {});
  /// Clears the parameters' gradients.
  void zero_grad();

  /// The live state, under names that start with the parameter's name or else its position among
  /// all groups, such as `"fc.weight.step"` or `"0.step"`.
  virtual std::map<std::string, Tensor> state_dict() const;
  /// Copies a state in, which may be by position even if the parameters have names. Throws
  /// `ValueError`, changing nothing, unless its names and shapes match. A master that it lacks
  /// starts from the parameter, and one that no parameter needs is ignored.
  virtual void load_state_dict(const std::map<std::string, Tensor>& state);

 protected:
  Optimizer() = default;
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;

  using Group = std::shared_ptr<const detail::OptimizerState>;
  /// Throws `ValueError` for a parameter or a name that an earlier group has.
  void add(Group group);
  const std::vector<Group>& groups() const;

 private:
  friend class detail::OwnershipWalk;

  std::shared_ptr<std::vector<Group>> groups_ = std::make_shared<std::vector<Group>>();
};

/// Options of `SGD`.
struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
};

/// Stochastic gradient descent. With momentum, the state of parameter i is `"i.step"` and
/// `"i.momentum_buffer"`, which its first gradient enters undamped.
class SGD final : public Optimizer {
 public:
  /// Parameters may be frozen. Throws `ValueError` for an option out of range, `nesterov` with
  /// dampening or without momentum, no parameters, or one that is given twice or computed from a
  /// tensor that requires a gradient, and `TypeError` for one that is not floating.
  explicit SGD(const Parameters& params, const SGDOptions& options = {}) {
    add_param_group(params, options);
  }
  /// Adds parameters with options of their own. Throws as the constructor does.
  void add_param_group(const Parameters& params, const SGDOptions& options);
};

/// Options of `Adam`.
struct AdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
};

/// Adam, whose weight decay is added to the gradient. Its state is as `AdamW`'s, and with `amsgrad`
/// also `"i.max_exp_avg_sq"`.
class Adam final : public Optimizer {
 public:
  /// Throws `ValueError` for an option out of range, and for the parameters as `SGD` does.
  explicit Adam(const Parameters& params, const AdamOptions& options = {}) {
    add_param_group(params, options);
  }
  /// Adds parameters with options of their own. Throws as the constructor does.
  void add_param_group(const Parameters& params, const AdamOptions& options);
};

/// Options of `AdamW`.
struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

/// Adam with decoupled weight decay. The state of parameter i is `"i.step"`, `"i.exp_avg"` and
/// `"i.exp_avg_sq"`. A finite gradient beyond ±2^63, or ±2^511 in `float64`, counts as that bound,
/// so that its square is finite.
class AdamW final : public Optimizer {
 public:
  /// Throws `ValueError` for an option out of range, and for the parameters as `SGD` does.
  explicit AdamW(const Parameters& params, const AdamWOptions& options = {}) {
    add_param_group(params, options);
  }
  /// Adds parameters with options of their own. Throws as the constructor does.
  void add_param_group(const Parameters& params, const AdamWOptions& options);
};

/// Options of `Muon`.
struct MuonOptions {
  double lr = 1e-3;
  double weight_decay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  /// a, b and c of the iteration X ← (a + b·G + c·G²) X, where G = X Xᵀ.
  std::tuple<double, double, double> ns_coefficients{3.4445, -4.775, 2.0315};
  double eps = 1e-7;
  std::int64_t ns_steps = 5;
  /// The rate's factor: sqrt(max(1, rows / columns)) for `"original"`, or for `"match_rms_adamw"`
  /// 0.2 · sqrt(max(rows, columns)), with which AdamW's rates carry over.
  std::string_view adjust_lr_fn = "original";
  /// What the iteration stores and multiplies.
  DType ns_dtype = bfloat16;
};

/// Momentum that Newton-Schulz iterations make nearly orthogonal, with decoupled weight decay. It
/// is for hidden matrices; further axes count as columns. The state of parameter i is `"i.step"`
/// and
/// `"i.momentum_buffer"`.
class Muon final : public Optimizer {
 public:
  /// Throws `ValueError` for an option out of range or a parameter of fewer than two axes, and for
  /// the parameters as `SGD` does.
  explicit Muon(const Parameters& params, const MuonOptions& options = {}) {
    add_param_group(params, options);
  }
  /// Adds parameters with options of their own. Throws as the constructor does.
  void add_param_group(const Parameters& params, const MuonOptions& options);
};

/// Options of `LBFGS`.
struct LBFGSOptions {
  double lr = 1;
  /// The most iterations in one step, and the most calls of the closure: by default 5/4 of those.
  std::int64_t max_iter = 20;
  std::optional<std::int64_t> max_eval{};
  double tolerance_grad = 1e-7;
  double tolerance_change = 1e-9;
  std::int64_t history_size = 100;
  /// `"strong_wolfe"`, or none for steps of length `lr`.
  std::optional<std::string_view> line_search_fn{};
};

/// Limited-memory BFGS, over one group. A step reads losses on the host, so compile its closure and
/// not the step. Its state is a copy, and belongs to all parameters together.
class LBFGS final : public Optimizer {
 public:
  /// Throws `ValueError` for an option out of range or parameters on several devices, `TypeError`
  /// for floats of fewer than 32 bits, and for the parameters as `SGD` does.
  explicit LBFGS(const Parameters& params, const LBFGSOptions& options = {});

  /// Iterates, and returns the first loss. `closure` computes the loss and calls `backward`; the
  /// gradients are cleared before each call.
  Tensor step(const std::function<Tensor()>& closure);

  std::map<std::string, Tensor> state_dict() const override;
  void load_state_dict(const std::map<std::string, Tensor>& state) override;

 private:
  std::shared_ptr<detail::LbfgsState> state_;
};

/// Scales the parameters' gradients in place so that their joint 2-norm is at most `max_norm`, and
/// returns the norm that they had. Throws `ValueError` for a negative `max_norm`, or a parameter
/// that is computed from a tensor that requires a gradient.
Tensor clip_grad_norm(const std::vector<Tensor>& params, double max_norm);

}  // namespace optim
}  // namespace plait
#pragma GCC visibility pop
