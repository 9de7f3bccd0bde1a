#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "plait/tensor.hpp"

namespace PLAIT_API plait {
namespace optim {

/// Options of `AdamW`.
struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

/// Adam with decoupled weight decay. Its moments are kept in at least `float32`.
class AdamW {
 public:
  /// Throws `ValueError` for an option out of range or a parameter given twice, and `TypeError` for
  /// one that is not floating.
  explicit AdamW(const std::vector<Tensor>& params, const AdamWOptions& options = {});

  double lr() const { return options_.lr; }
  /// Throws `ValueError` for a negative rate.
  void set_lr(double lr);

  /// Updates, in place, each parameter that has a gradient.
  void step();
  /// Clears the parameters' gradients.
  void zero_grad();

  /// The live state of parameter i, as `"i.step"`, `"i.exp_avg"` and `"i.exp_avg_sq"`.
  std::map<std::string, Tensor> state_dict() const;
  /// Copies a state in. Throws `ValueError`, changing nothing, unless its names and shapes match.
  void load_state_dict(const std::map<std::string, Tensor>& state);

 private:
  struct Slot {
    Tensor parameter;
    Tensor step;
    Tensor exp_avg;
    Tensor exp_avg_sq;
  };

  AdamWOptions options_;
  std::vector<Slot> slots_;
};

/// Scales the parameters' gradients in place so that their joint 2-norm is at most `max_norm`, and
/// returns the norm that they had. Throws `ValueError` for a negative `max_norm`.
Tensor clip_grad_norm(const std::vector<Tensor>& params, double max_norm);

}  // namespace optim
}  // namespace plait
