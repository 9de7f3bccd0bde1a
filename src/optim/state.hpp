#pragma once

#include <map>
#include <string>

#include "ops/kit/parameter.hpp"
#include "plait/optim.hpp"

namespace plait::detail {

/// Throws `ValueError` unless the option called `name` is at least 0 and below `limit`.
void require_within(double value, double limit, const char* name, const char* function);

/// Throws `ValueError` for a parameter that is computed from others, and so never gets a `grad`.
void require_leaves(const optim::Parameters& parameters, const char* function);

/// A parameter's name, or else its position.
std::string label_of(const optim::Parameters& parameters, std::size_t position);

/// Throws `ValueError`, naming every fault, unless a state has tensors of these shapes and no
/// others. Those named in `optional` may be missing or extra.
void require_state_fits(const std::map<std::string, Tensor>& state,
                        const std::map<std::string, Shape>& shapes,
                        const std::map<std::string, Tensor>& optional);

using OptimizerGroups = std::span<const std::shared_ptr<const OptimizerState>>;

/// Throws `ValueError` if a layer has replaced parameters that the groups still have.
void require_unmoved(OptimizerGroups groups);

/// Whether a step is to change nothing, which only the devices know.
class Skip {
 public:
  /// Never.
  Skip() = default;
  /// If any gradient holds an infinity or a NaN.
  explicit Skip(OptimizerGroups groups);

  /// A boolean for a formula, or a number if the step is never skipped.
  Argument on(Device device) const;
  std::optional<Tensor> flag() const {
    return flags_.empty() ? std::nullopt : std::optional(flags_[0]);
  }

 private:
  /// One for each device with parameters.
  Tensors flags_;
};

/// What an optimizer keeps for one group of parameters, on their devices.
///
/// A parameter with *moments* also has a step count, and *factors*, numbers that follow from
/// that. The counts and factors of parameters that are alike are entries of shared vectors, so
/// that one small kernel renews them all.
struct OptimizerState : std::enable_shared_from_this<OptimizerState> {
  struct Slot {
    /// The master, or else a number, as `precise_value` takes it.
    Argument master_or_none() const { return or_else(master, 0); }
    /// What a step writes: the parameter, the moments, and the master if there is one.
    Tensors written() const;

    Tensor parameter;
    /// The `float32` values of a narrow parameter.
    std::optional<Tensor> master;
    Tensors moments;
    /// The step count and then the factors, as views of a ledger; none without moments.
    Tensors counters;
  };

  /// A slot that takes part in a step.
  struct Active {
    const Slot* slot;
    Tensor gradient;
  };

  /// The counters of the parameters that have one device and one compute type.
  struct Ledger {
    Device device;
    DType dtype;
    std::vector<std::size_t> slots;
    Tensors counters;
  };

  using Update = std::function<void(const OptimizerState&, const Skip&)>;

  /// Throws as the optimizers' constructors say.
  OptimizerState(const char* optimizer, const optim::Parameters& parameters, double rate,
                 std::vector<const char*> moments, std::size_t factors, Update step);

  /// The slots that have gradients, after `advance(step, skips, dtype, numbers...)` has given each
  /// its new step count and its factors of that dtype.
  std::vector<Active> begin_step(const Formula& advance, const Skip& skip,
                                 std::initializer_list<HostNumber> numbers) const;
  /// `scale` times the learning rate, plus `shift`.
  HostNumber live_rate(double scale = 1, double shift = 0) const;

  const char* function;
  std::vector<const char*> moment_names;
  Update update;
  std::vector<Slot> slots;
  /// One for each slot, or none.
  std::vector<std::string> names;
  std::vector<Ledger> ledgers;
  double given_lr;
  mutable std::atomic<double> lr;

 private:
  void open_ledgers(std::size_t factors);
};

}  // namespace plait::detail
