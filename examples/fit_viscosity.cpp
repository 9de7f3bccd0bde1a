// Recovers the viscosity of Burgers' equation, u_t + u u_x = viscosity u_xx, from one late
// snapshot, by gradient descent through a pseudo-spectral solver.

#include <cmath>
#include <complex>
#include <cstdio>
#include <numbers>

#include "common/command_line.hpp"
#include "plait/plait.hpp"

namespace pl = plait;
using pl::Tensor;

namespace {

constexpr std::int64_t points = 128;
constexpr int time_steps = 20;
constexpr double time_step = 0.025;
constexpr double spacing = 2 * std::numbers::pi / points;

/// The periodic solution after all the time steps. Diffusion is exact, and advection takes the
/// midpoint rule.
Tensor solve(const Tensor& start, const Tensor& viscosity) {
  const Tensor k = pl::fft::rfftfreq(points, {.d = 1.0 / points, .device = start.device()});
  // Dealiasing by the two-thirds rule: the top third of the wavenumbers is dropped.
  const Tensor derivative = pl::where(k < points / 3, k, 0) * std::complex<double>(0, 1);
  const auto advection = [&](const Tensor& waves) {
    return derivative * pl::fft::rfft(pl::square(pl::fft::irfft(waves)) * -0.5);
  };
  const Tensor half_decay = pl::exp(viscosity * k * k * (-time_step / 2));
  Tensor waves = pl::fft::rfft(start);
  for (int step = 0; step < time_steps; ++step) {
    const Tensor midpoint = half_decay * (waves + advection(waves) * (time_step / 2));
    waves = half_decay * (half_decay * waves + advection(midpoint) * time_step);
  }
  return pl::fft::irfft(waves);
}

void run(const CommandLine& options) {
  constexpr double truth = 0.1;
  const pl::Device device = options.device();
  const std::int64_t steps = options.integer("steps", 1);
  const Tensor x = pl::arange(points, {.device = device}) * spacing;
  const Tensor start = pl::sin(x) + pl::cos(x * 2) * 0.5;
  const Tensor observed = solve(start, pl::full({}, truth, {.device = device}));

  const auto misfit = pl::value_and_grad([&](const pl::Tensors& viscosity) {
    return pl::mean(pl::square(solve(start, viscosity[0]) - observed));
  });
  Tensor viscosity = pl::full({}, 0.3, {.device = device});
  for (std::int64_t step = 0; step < steps; ++step) {
    const auto [loss, gradients] = misfit({viscosity});
    std::printf("step %2lld  viscosity %.6f  loss %.3e\n", static_cast<long long>(step),
                viscosity.item<double>(), loss.item<double>());
    viscosity = viscosity - gradients[0] * 0.5;
  }
  std::printf("Found %.6f; the snapshot was made with %g.\n", viscosity.item<double>(), truth);
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(
      {argv, argv + argc}, "Fits the viscosity of Burgers' equation through a spectral solver.",
      {device_option(), {"steps", "20", "how many steps of gradient descent to take"}}, run);
}
