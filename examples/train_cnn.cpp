// Trains a small convolutional network to tell diamonds, circles and squares apart. Killed at any
// moment and started again, it ends with the very bits of a run that was left alone.

#include <cstdio>

#include "common/command_line.hpp"
#include "plait/plait.hpp"

namespace pl = plait;
namespace nn = plait::nn;
using pl::Tensor;
using pl::io::NamedTensors;

namespace {

constexpr std::int64_t side = 20, batch = 32;

struct Cnn : nn::Module {
  nn::Conv2d first{1, 16, 3, {.padding = 1, .bias = false}}, second{16, 32, 3, {.padding = 1}};
  nn::BatchNorm norm{16};
  nn::Sequential head{nn::Dropout(0.1), nn::Linear(32 * (side / 4) * (side / 4), 3)};

  void visit(const nn::Visitor& v) override {
    v("first", first), v("norm", norm), v("second", second), v("head", head);
  }
  Tensor operator()(const Tensor& images) const {
    const Tensor edges = nn::max_pool2d(nn::relu(norm(first(images))), 2);
    return head(nn::max_pool2d(nn::relu(second(edges)), 2).flatten(1));
  }
};

/// Noisy outlines of the balls of the 1-, 2- and 8-norm, and which each is.
std::pair<Tensor, Tensor> draw_shapes(std::int64_t count, pl::Device device) {
  const pl::random::DrawOptions each{.shape = {count, 1, 1, 1}, .device = device};
  const Tensor labels = pl::random::integers(0, 3, each);
  const Tensor p = pl::asarray({1.0, 2.0, 8.0}, {.device = device})[labels];
  const Tensor line = pl::linspace(-1, 1, side, {.device = device});
  const Tensor x = line + pl::random::uniform(-0.2, 0.2, each);
  const Tensor y = line.reshape({side, 1}) + pl::random::uniform(-0.2, 0.2, each);
  const Tensor gap =
      pow(pow(abs(x), p) + pow(abs(y), p), 1 / p) - pl::random::uniform(0.4, 0.7, each);
  return {pl::random::normal(exp(-100 * gap * gap), 0.2), labels.flatten()};
}

/// All that the next step depends on, in one file, which a save replaces whole or not at all.
struct Run {
  void save(const std::string& path) const {
    NamedTensors all{{"step", pl::full({}, step)}, {"generator", generator.state()}};
    for (const auto& [name, x] : model.state_dict()) all["model." + name] = x;
    for (const auto& [name, x] : optimizer.state_dict()) all["optimizer." + name] = x;
    pl::io::save(path, all);
  }

  void load(const std::string& path) {
    const NamedTensors all = pl::io::load_tensors(path);
    const auto part = [&](const std::string& prefix) {
      NamedTensors found;
      for (const auto& [name, x] : all) {
        if (name.starts_with(prefix)) found[name.substr(prefix.size())] = x;
      }
      return found;
    };
    model.load_state_dict(part("model."));
    optimizer.load_state_dict(part("optimizer."));
    generator.set_state(all.at("generator"));
    step = all.at("step").item<std::int64_t>();
  }

  Cnn& model;
  pl::random::Generator generator;
  pl::optim::AdamW optimizer{model};
  std::int64_t step = 0;
};

void train(const CommandLine& options) {
  const pl::Device device = options.device();
  const std::string& path = options.text("checkpoint");
  const std::int64_t steps = options.integer("steps", 1), period = options.integer("save-every", 1);
  pl::set_deterministic(true);
  pl::random::seed(0);
  Cnn model;
  model.to_device(device);
  Run run{model, pl::random::default_generator(device)};
  if (std::filesystem::exists(path)) {
    run.load(path);
    std::printf("resumed after step %lld\n", static_cast<long long>(run.step));
  }

  const auto rate = pl::optim::schedules::cosine(5e-3, steps);
  const auto take_step = pl::compile([&] {
    const auto [images, labels] = draw_shapes(batch, device);
    const Tensor loss = nn::cross_entropy(model(images), labels);
    run.optimizer.zero_grad();
    loss.backward();
    run.optimizer.step();
    return loss.detach();
  });
  while (run.step < steps) {
    run.optimizer.set_lr(rate(run.step));
    const Tensor loss = take_step();
    ++run.step;
    if (run.step % period != 0 && run.step != steps) continue;
    run.save(path);
    std::printf("step %5lld   loss %.3f\n", static_cast<long long>(run.step), loss.item<double>());
    std::fflush(stdout);
  }

  const auto scope = pl::no_grad();
  model.eval();
  const auto [images, labels] = draw_shapes(500, device);
  const Tensor is_right = model(images).argmax({.axis = 1}) == labels;
  std::printf("accuracy on new images %.3f\n", is_right.astype(pl::float32).mean().item<double>());
}

}  // namespace

int main(int argc, char** argv) {
  return run_example({argv, argv + argc}, "Trains a small CNN on shapes, and resumes if stopped.",
                     {{"checkpoint", "cnn.safetensors", "where to save, and to resume from"},
                      {"steps", "300", "how many batches to train on"},
                      {"save-every", "25", "how many steps lie between checkpoints"},
                      device_option()},
                     train);
}
