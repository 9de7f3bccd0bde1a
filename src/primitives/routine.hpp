#pragma once

// Scalar routines that loop, which programs cannot. Their one source is in `routines/`: C++17 that
// includes nothing and calls only <math.h>, so that the host's compiler and NVRTC both take it.
// NVRTC would inline every call and take a minute, so large functions forbid that, in the one
// spelling that it heeds. WebGPU, which has no `float64`, has its own in `routine.wgsl`.

#include "primitives/primitive.hpp"

/// Calls `X` with each routine's name. All take four doubles, and ignore those they do not need.
// clang-format off
#define PLAIT_ROUTINES(X) \
  X(gammainc) X(gammaincc) X(gamma_density) X(gammaincinv) X(betainc) X(beta_density) \
  X(betaincinv) X(hyp1f1) X(hyp2f1) X(legendre) X(spherical_legendre)
// clang-format on

namespace plait::detail {

#define PLAIT_ENUMERATOR(name) name,
enum class RoutineName : std::uint8_t { PLAIT_ROUTINES(PLAIT_ENUMERATOR) };
#undef PLAIT_ENUMERATOR

/// The elements of a routine's argument, which are `step` apart: 1, or 0 for a single one.
struct RoutineOperand {
  const double* data;
  std::int64_t step;
};
using RoutineOperands = std::array<RoutineOperand, 4>;

/// Those of the inputs that a back end is given, with the first again for any that are left out.
RoutineOperands routine_operands(Arrays inputs);

/// Runs a routine at each position of `shape`, to which its inputs broadcast. All are of the
/// device's widest float.
struct Routine final : PrimitiveBase<Routine> {
  Routine(const char* function, RoutineName chosen, const Shape& over)
      : PrimitiveBase(function), routine(chosen), shape(over) {}

  const char* name() const override { return "Routine"; }
  bool operator==(const Routine&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  RoutineName routine;
  Shape shape;
};

}  // namespace plait::detail
