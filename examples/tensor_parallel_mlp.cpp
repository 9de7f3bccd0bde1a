// Cuts an MLP's hidden units along one axis of a mesh and its batch along another, and checks the
// gradients against those of the whole network in one process. For a 2 × 2 mesh:
//
//     mpirun -np 4 tensor_parallel_mlp --tensor 2

#include <cstdio>

#include "common/command_line.hpp"
#include "plait/plait.hpp"

namespace pl = plait;
using pl::Tensor;
using pl::distributed::Communicator;

namespace {

constexpr std::int64_t batch = 48;
constexpr std::int64_t width = 32;
constexpr std::int64_t hidden = 96;

struct Mlp {
  Tensor operator()(const Tensor& x) const {
    return pl::nn::linear(pl::nn::gelu(pl::nn::linear(x, up, bias)), down);
  }

  Tensor up;
  Tensor bias;
  Tensor down;
};

/// This rank's part of an axis.
Tensor shard(const Tensor& x, int axis, const Communicator& comm) {
  if (x.shape(axis) % comm.size() != 0) {
    throw std::invalid_argument(std::to_string(x.shape(axis)) + " does not divide among " +
                                std::to_string(comm.size()) + " ranks");
  }
  const std::int64_t length = x.shape(axis) / comm.size();
  return pl::narrow(x, axis, length * comm.rank(), length);
}

Tensor parameter(const Tensor& values) { return values.detach().copy().set_requires_grad(); }

void run(const CommandLine& options) {
  const Communicator world = pl::distributed::init();
  const pl::distributed::Mesh mesh(world,
                                   {.tensor = static_cast<int>(options.integer("tensor", 1))});
  const pl::Device device = options.device(world.local_rank());

  pl::random::seed(0);
  const auto draw = [&](const pl::Shape& shape, double scale) {
    return pl::random::normal(0, scale, {.shape = shape, .device = device});
  };
  const Tensor x = draw({batch, width}, 1);
  const Tensor target = draw({batch, width}, 1);
  const Mlp whole{parameter(draw({hidden, width}, 0.2)), parameter(draw({hidden}, 0.2)),
                  parameter(draw({width, hidden}, 0.1))};
  pl::square(whole(x) - target).mean().backward();

  const Mlp part{parameter(shard(whole.up, 0, mesh.tensor)),
                 parameter(shard(whole.bias, 0, mesh.tensor)),
                 parameter(shard(whole.down, 1, mesh.tensor))};
  const pl::distributed::DataParallel parallel({part.up, part.bias, part.down}, mesh.data);
  const Tensor y = mesh.tensor.all_reduce(part(shard(x, 0, mesh.data)));
  // Gradients are those of the sum of all ranks' losses. The ranks of a tensor-parallel group
  // compute the same loss, so each divides it by their number.
  (pl::square(y - shard(target, 0, mesh.data)).mean() / mesh.tensor.size()).backward();

  const auto error = [&](const Tensor& own, const Tensor& reference, int axis) {
    const Tensor expected = *reference.grad();
    return pl::abs(*own.grad() - shard(expected, axis, mesh.tensor)).max() /
           pl::abs(expected).max();
  };
  const Tensor errors = pl::stack({error(part.up, whole.up, 0), error(part.bias, whole.bias, 0),
                                   error(part.down, whole.down, 1)});
  const auto worst = world.all_reduce(errors.max(), {.op = "max"}).item<double>();
  if (world.rank() == 0) {
    std::printf("On a %d x %d mesh, gradients are within %.1e of one process's, relatively.\n",
                mesh.data.size(), mesh.tensor.size(), worst);
  }
  if (!(worst < 1e-5)) throw std::runtime_error("the gradients differ");
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(
      {argv, argv + argc}, "Checks a tensor- and data-parallel MLP against one process.",
      {device_option(), {"tensor", "2", "how many ranks share the hidden units"}}, run);
}
