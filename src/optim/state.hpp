#pragma once

#include <map>
#include <string>

#include "ops/kit/parameter.hpp"

namespace plait::detail {

/// Throws `ValueError` unless the option called `name` is at least 0 and below `limit`.
void require_within(double value, double limit, const char* name, const char* function);

/// Throws `ValueError` for a parameter that is computed from others, and so never gets a `grad`.
void require_leaves(const Tensors& parameters, const char* function);

/// What an optimizer keeps for its parameters, on their devices.
///
/// Each of a parameter's *moments* comes with a *factor*, a number that follows from the step
/// count. The counts and factors of parameters that are alike are entries of shared vectors, so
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

  /// Throws as the optimizers' constructors say.
  OptimizerState(const char* optimizer, const Tensors& parameters, std::vector<const char*> names);

  /// The slots that have gradients, after `advance(step, dtype, numbers...)` has given each its new
  /// step count and its factors of that dtype.
  std::vector<Active> begin_step(const Formula& advance,
                                 std::initializer_list<HostNumber> numbers) const;
  std::map<std::string, Tensor> named() const;
  static std::string master_name(std::size_t slot) { return text(slot, ".master"); }
  /// `scale` times the learning rate, plus `shift`.
  HostNumber live_rate(double scale = 1, double shift = 0) const;

  const char* function;
  std::vector<const char*> moment_names;
  std::vector<Slot> slots;
  std::vector<Ledger> ledgers;
  mutable std::atomic<double> lr{0};

 private:
  void open_ledgers();
};

}  // namespace plait::detail
