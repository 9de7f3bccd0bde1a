#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "plait/tensor.hpp"

namespace PLAIT_API plait {

namespace detail {
struct OptimizerState;
}

namespace optim {

/// What the optimizers share. A step updates many parameters in each kernel and never waits for the
/// device. State is kept in at least `float32`.
///
/// A parameter i of a narrower float has `float32` master values, `"i.master"`, which take the
/// updates and which it is the rounding of. An element that is given another value between steps
/// goes on from that value.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// The learning rate.
  double lr() const;
  /// Compiled steps and graphs see the new rate. Throws `ValueError` for a negative one.
  void set_lr(double lr);

  /// Updates, in place, each parameter that has a gradient.
  virtual void step() = 0;
  /// Clears the parameters' gradients.
  void zero_grad();

  /// The live state, under names that start with the parameter's number, such as `"0.step"`.
  std::map<std::string, Tensor> state_dict() const;
  /// Copies a state in. Throws `ValueError`, changing nothing, unless its names and shapes match. A
  /// master that it lacks starts from the parameter, and one that no parameter needs is ignored.
  void load_state_dict(const std::map<std::string, Tensor>& state);

 protected:
  Optimizer(std::shared_ptr<const detail::OptimizerState> state, double lr);
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;

  const detail::OptimizerState& state() const { return *state_; }

 private:
  std::shared_ptr<const detail::OptimizerState> state_;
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
  explicit SGD(const std::vector<Tensor>& params, const SGDOptions& options = {});

  void step() override;

 private:
  SGDOptions options_;
};

/// Options of `AdamW`.
struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

/// Adam with decoupled weight decay. The state of parameter i is `"i.step"`, `"i.exp_avg"` and
/// `"i.exp_avg_sq"`. A gradient beyond ±2^63, or ±2^511 in `float64`, counts as that bound, so that
/// its square is finite.
class AdamW final : public Optimizer {
 public:
  /// Throws `ValueError` for an option out of range, and for the parameters as `SGD` does.
  explicit AdamW(const std::vector<Tensor>& params, const AdamWOptions& options = {});

  void step() override;

 private:
  AdamWOptions options_;
};

/// Scales the parameters' gradients in place so that their joint 2-norm is at most `max_norm`, and
/// returns the norm that they had. Throws `ValueError` for a negative `max_norm`, or a parameter
/// that is computed from a tensor that requires a gradient.
Tensor clip_grad_norm(const std::vector<Tensor>& params, double max_norm);

}  // namespace optim
}  // namespace plait
