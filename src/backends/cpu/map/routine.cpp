// Special functions that need loops, evaluated one element at a time from the source that the CUDA
// back end also compiles.

#include <math.h>  // NOLINT(modernize-deprecated-headers): routines name its functions as CUDA does.

#include <algorithm>
#include <array>

#include "backends/cpu/runtime/backend.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/routine.hpp"

namespace plait::detail::cpu {
namespace routines {

// These hide the C library's functions from the routines.

/// Unlike the library's, they need no call.
inline double fmax(double x, double y) { return x > y || y != y ? x : y; }
inline double fmin(double x, double y) { return x < y || y != y ? x : y; }

/// Neighbouring elements mostly have the same parameters, so the last few results are kept.
inline double tgamma(double x) {
  struct Result {
    double x = 1;
    double gamma = 1;
  };
  thread_local std::array<Result, 4> recent;
  thread_local std::size_t oldest = 0;
  const auto* found = std::ranges::find(recent, x, &Result::x);
  if (found != recent.end() && x != 0) return found->gamma;
  return (recent[oldest++ % recent.size()] = {x, ::tgamma(x)}).gamma;
}

#include "primitives/routines/routine_gamma.hpp"
#include "primitives/routines/routine_hypergeometric.hpp"
#include "primitives/routines/routine_legendre.hpp"
}  // namespace routines

void CpuBackend::run_routine(const Routine& routine, Arrays inputs, const Array& output) {
#define PLAIT_ADDRESS(name) &routines::name,
  static constexpr std::array table{PLAIT_ROUTINES(PLAIT_ADDRESS)};
#undef PLAIT_ADDRESS
  const auto function = table[static_cast<std::size_t>(routine.routine)];
  const RoutineOperands operands = routine_operands(inputs);
  auto* results = output.data<double>();
  parallel_ranges(output.count(), 256, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const auto at = [&](std::size_t k) { return operands[k].data[i * operands[k].step]; };
      results[i] = function(at(0), at(1), at(2), at(3));
    }
  });
}

}  // namespace plait::detail::cpu
