#pragma once

// The floats that a compiled function is called with. Where one only meets tensors, its kernels
// read it from memory that each replay fills, so the trace serves every value.

#include <map>

#include "core/variable_number.hpp"
#include "ops/kit/formula.hpp"

namespace plait::detail {

class Trace;

/// How a trace's floats follow from its arguments, and which of them it has read.
struct FloatProgram {
  using Operation = double (*)(double, double);
  struct Step {
    /// Null for an argument or a constant.
    Operation operation;
    std::size_t left, right;
    double traced_value;
    bool was_read = false;
  };

  /// Every step's value, or nothing if one that was read has changed.
  std::optional<std::vector<double>> evaluate(std::span<const double> arguments) const;

  /// The values for the replay that this thread is in.
  static inline thread_local const std::vector<double>* replayed = nullptr;

  /// The arguments come first.
  std::vector<Step> steps;
};

/// A scope in which the current trace has these floats as arguments.
class FloatArguments {
 public:
  explicit FloatArguments(std::span<const double> values);
  FloatArguments(const FloatArguments&) = delete;
  FloatArguments& operator=(const FloatArguments&) = delete;
  ~FloatArguments() { current_ = outer_; }

  /// The innermost of this thread, or null.
  static FloatArguments* current() { return current_; }

  const std::vector<Scalar>& arguments() const { return arguments_; }
  /// As `combine_floats`, or nothing if both are constants.
  std::optional<Scalar> combine(const Scalar& a, const Scalar& b,
                                FloatProgram::Operation operation);
  /// A tensor with no axes that holds `binding.bits(number)` at each replay, or null if the number
  /// must be taken as a constant.
  const Tensor* input_for(const Scalar& number, const ScalarBinding& binding, Device device);
  /// Gives the call its scalars. Those that vary become inputs of its program.
  void bind_scalars(MapCall& call, std::span<const ScalarBinding> bindings,
                    std::span<const Argument> arguments);
  FloatProgram finish() &&;

 private:
  /// Nothing for a constant, and for a number whose value the trace depends on anyway.
  std::optional<std::size_t> step_of(const Scalar& number) const;
  const Scalar& add_step(const FloatProgram::Step& step);

  static inline thread_local FloatArguments* current_ = nullptr;

  FloatArguments* outer_ = current_;
  Trace* trace_;
  FloatProgram program_;
  /// One for each step.
  std::vector<std::shared_ptr<VariableNumber>> numbers_;
  std::map<const VariableNumber*, std::size_t> steps_;
  std::vector<Scalar> arguments_;
  std::map<std::tuple<std::size_t, DType::Id, bool, bool, Runtime*>, Tensor> inputs_;
};

/// `values` for a formula that only casts them to `dtype`, and so has no tensor to tell the device.
Argument for_cast(const Argument& values, DType dtype, Device device);

}  // namespace plait::detail
