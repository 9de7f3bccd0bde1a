// Recovers the three parameters of the Lorenz system from a noisy trajectory, by gradient descent
// through 10,000 Runge-Kutta steps.
//
// In a chaotic system, a gradient through so many steps grows beyond any use. So each step first
// pulls the model a little towards the observation (nudging), which keeps the two in step.

#include <cmath>
#include <cstdio>

#include "common/command_line.hpp"
#include "plait/plait.hpp"

namespace pl = plait;
using pl::Tensor;
using pl::Tensors;

namespace {

constexpr std::int64_t time_steps = 10'000;
constexpr double time_step = 0.01;
constexpr double noise = 0.2;
/// The share of its error that the model sheds at each step.
constexpr double nudge = 0.1;

/// The parameters are sigma, rho and beta.
Tensor velocity(const Tensor& state, const Tensor& parameters) {
  const Tensor x = state[0];
  const Tensor y = state[1];
  const Tensor z = state[2];
  return pl::stack(
      {parameters[0] * (y - x), x * (parameters[1] - z) - y, x * y - parameters[2] * z});
}

/// One step of the classical Runge-Kutta method.
Tensor advance(const Tensor& state, const Tensor& parameters) {
  const Tensor k1 = velocity(state, parameters);
  const Tensor k2 = velocity(state + k1 * (time_step / 2), parameters);
  const Tensor k3 = velocity(state + k2 * (time_step / 2), parameters);
  const Tensor k4 = velocity(state + k3 * time_step, parameters);
  return state + (k1 + k2 * 2 + k3 * 2 + k4) * (time_step / 6);
}

Tensor observe(const Tensor& parameters) {
  const auto step = [&](const Tensors& state, const Tensors& /*none*/) {
    return pl::ScanResult{{advance(state[0], parameters)}, {state[0]}};
  };
  const Tensor start = pl::asarray({-6.0, -7.0, 22.0}, {.device = parameters.device()});
  const Tensor path = pl::scan(step, {start}, {}, {.length = time_steps}).ys[0];
  return path + pl::random::normal(0, noise, {.shape = path.shape(), .device = path.device()});
}

/// The mean square of the errors with which the model predicts each next observation.
Tensor misfit(const Tensor& parameters, const Tensor& observed) {
  const auto step = [&](const Tensor& state, const Tensor& observation) {
    const Tensor error = observation - state;
    return std::pair(advance(state + error * nudge, parameters), error);
  };
  const auto [last, errors] = pl::scan(step, observed[0], observed);
  return pl::mean(pl::square(errors));
}

void run(const CommandLine& options) {
  const pl::Device device = options.device();
  const std::int64_t steps = options.integer("steps", 1);
  pl::random::seed(0);
  const Tensor observed = observe(pl::asarray({10.0, 28.0, 8.0 / 3}, {.device = device}));

  // As logarithms, all three have one scale.
  const Tensor logarithms = pl::log(pl::asarray({5.0, 15.0, 1.0}, {.device = device}));
  logarithms.set_requires_grad();
  pl::optim::AdamW optimizer({logarithms}, {.betas = {0.7, 0.9}, .weight_decay = 0});
  const auto descend = pl::compile([&](const Tensor& observations) {
    optimizer.zero_grad();
    const Tensor loss = misfit(pl::exp(logarithms), observations);
    loss.backward();
    optimizer.step();
    return loss;
  });
  for (std::int64_t step = 0; step < steps; ++step) {
    optimizer.set_lr(0.1 * (1 - static_cast<double>(step) / static_cast<double>(steps)));
    const Tensor loss = descend(observed);
    if (step % 10 == 0)
      std::printf("step %3lld  loss %.4f\n", static_cast<long long>(step), loss.item<double>());
  }
  const Tensor found = pl::exp(logarithms);
  std::printf(
      "Found sigma %.3f, rho %.3f and beta %.3f; the trajectory was made with 10, 28 and 8/3.\n",
      found[0].item<double>(), found[1].item<double>(), found[2].item<double>());
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(
      {argv, argv + argc}, "Fits the parameters of the Lorenz system through 10,000 steps.",
      {device_option(), {"steps", "80", "how many steps of gradient descent to take"}}, run);
}
