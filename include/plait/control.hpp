#pragma once

// Loops and branches whose functions are traced once, eagerly and under `compile`, however often
// they run. As under `compile`, a function cannot read a tensor's values. It may use tensors from
// outside, which get their gradients, but may write only to a loop's carry and to tensors that it
// makes: anything else is a `ValueError`. All tensors must be on one device.

#include <utility>

#include "plait/transforms.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// What a step of `scan` returns, and what `scan` does, with each of `ys` stacked over the steps.
struct ScanResult {
  Tensors carry;
  Tensors ys{};
};

/// A step of `scan`: it takes the carry, and an entry of each of `xs`.
using ScanFunction = std::function<ScanResult(const Tensors& carry, const Tensors& x)>;
/// As above, for one tensor of each.
using UnaryScanFunction =
    std::function<std::pair<Tensor, Tensor>(const Tensor& carry, const Tensor& x)>;

/// Options of `scan`.
struct LoopOptions {
  /// The number of steps, which is needed only without `xs`.
  std::optional<std::int64_t> length{};
  /// Run from the last entry to the first. `ys` keep the order of `xs`.
  bool reverse = false;
  /// For the gradient, keep the carry about 2 √length times, not at every step, and run once more.
  bool checkpoint = false;
};

/// Runs `f` on each entry along the first axis of `xs`, and hands its carry from each step to the
/// next, starting with `init`. It differentiates in both modes and to any order, and each step
/// makes new random draws. Throws `ValueError` if the lengths disagree or none is given, or if a
/// step changes a carry's shape or dtype.
ScanResult scan(const ScanFunction& f, const Tensors& init, const Tensors& xs = {},
                const LoopOptions& options = {});
/// As above, for one tensor of each.
std::pair<Tensor, Tensor> scan(const UnaryScanFunction& f, const Tensor& init, const Tensor& xs,
                               const LoopOptions& options = {});

/// Replaces the carry, starting with `init`, by what `body` makes of it, for as long as `cond` of
/// it is true. It differentiates in forward mode only. Throws `ValueError` unless `cond` returns
/// one `bool`, or if `body` changes a carry's shape or dtype.
Tensors while_loop(const ScalarFunction& cond, const Function& body, const Tensors& init);
/// As above, for one tensor.
Tensor while_loop(const UnaryFunction& cond, const UnaryFunction& body, const Tensor& init);

/// `if_true(operands)` or `if_false(operands)`. Neither an error nor a NaN of the other reaches the
/// results or their derivatives. Throws `ValueError` unless the predicate is one `bool` and both
/// functions return the same shapes and dtypes.
Tensors cond(const Tensor& predicate, const Function& if_true, const Function& if_false,
             const Tensors& operands = {});
/// As above, for one operand and one result.
Tensor cond(const Tensor& predicate, const UnaryFunction& if_true, const UnaryFunction& if_false,
            const Tensor& operand);

}  // namespace plait
#pragma GCC visibility pop
