#pragma once

// The primitives that own subplans. Back ends never see them, only the steps within.

#include "compile/control/scalar_loop.hpp"
#include "ir/differentiate.hpp"

namespace plait::detail::compiler {

/// A loop: `scan`, or without a length `while_loop`.
///
/// A sliced input has an axis of steps in front of contiguous slices, and a shared one the strides
/// that the body expects, unless it `is_one_kernel`. The body writes only to its carried inputs.
class Iteration final : public PrimitiveBase<Iteration> {
 public:
  Iteration(const char* function, Schedule body, const LoopForm& form);

  const char* name() const override { return is_one_kernel() ? "LoopMap" : "Loop"; }
  bool operator==(const Iteration&) const = default;
  std::optional<Device> target_device() const override { return form().device; }
  bool has_effects() const override;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  const Schedule& body() const;
  const LoopForm& form() const;
  bool is_one_kernel() const;
  /// How many kernels it launches, if that is known, not too many to record, and all that it does.
  std::optional<std::int64_t> recorded_launches() const;

 private:
  class Definition;

  void run_as_one_kernel(Arrays inputs, Arrays outputs) const;
  void run_while_true(Arrays inputs, Arrays outputs) const;
  void run_speculatively(Arrays inputs, Arrays outputs) const;

  std::shared_ptr<const Definition> definition_;
};

/// Reads its first input, a `bool` scalar, on the host, and runs one of two subplans with equal
/// results. The inputs of the one for true follow, and then those of the other.
class Branch final : public PrimitiveBase<Branch> {
 public:
  Branch(const char* function, Schedule if_true, Schedule if_false);

  const char* name() const override { return "Branch"; }
  bool operator==(const Branch&) const = default;
  bool has_effects() const override;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  const Schedule& side(bool predicate) const;

 private:
  struct Side;

  std::array<std::shared_ptr<const Side>, 2> sides_;
};

/// False for a loop or a branch that needs the host, or that would make a recording too long.
bool suits_recording(const Step& step);
/// For a loop, drops the stacked outputs that are not `kept`, and the inputs that only those need.
void drop_stacked_outputs(Step& step, const Flags& kept);

}  // namespace plait::detail::compiler
