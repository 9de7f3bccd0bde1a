// Trains a small byte-level transformer on text, saves it, and samples from the saved file. Under
// mpirun the ranks share each batch.

#include <chrono>
#include <cstdio>

#include "common/command_line.hpp"
#include "common/gpt.hpp"
#include "corpus.hpp"

namespace pl = plait;
using pl::Tensor;
using pl::distributed::Communicator;

namespace {

constexpr GptConfig config{.vocabulary = 256, .context = 64, .width = 96, .layers = 2, .heads = 3};
constexpr std::int64_t batch_size = 16;
constexpr double peak_rate = 6e-3;

/// The loss of predicting each byte of some random windows of the text from those before it.
/// Every rank draws the same windows and takes its share, so their mean loss is the batch's.
Tensor batch_loss(const Gpt& model, const Tensor& text, const Communicator& comm) {
  const std::int64_t first = batch_size * comm.rank() / comm.size();
  const std::int64_t end = batch_size * (comm.rank() + 1) / comm.size();
  const Tensor starts = pl::random::integers(0, text.size() - config.context,
                                             {.shape = {batch_size, 1}, .device = text.device()});
  const Tensor windows = text[starts[pl::slice(first, end)] +
                              pl::arange(config.context + 1, {.device = text.device()})];
  const Tensor loss = pl::nn::cross_entropy(model.logits(windows[{pl::ellipsis, pl::slice(0, -1)}]),
                                            windows[{pl::ellipsis, pl::slice(1)}]);
  return loss * (static_cast<double>((end - first) * comm.size()) / batch_size);
}

void train(const Gpt& model, const Tensor& text, std::int64_t steps, const Communicator& comm) {
  namespace schedules = pl::optim::schedules;
  const std::vector<Tensor> parameters = model.parameters();
  const pl::distributed::DataParallel parallel(parameters, comm, {.bucket_bytes = 256 << 10});
  pl::optim::AdamW optimizer(model, {.betas = {0.9, 0.99}});
  const auto rate =
      schedules::warmup(schedules::cosine(peak_rate, steps, {peak_rate / 10}), steps / 20);

  const Tensor recent_loss = pl::zeros({}, {.device = text.device()});
  const auto take_step = pl::compile([&] {
    optimizer.zero_grad();
    const Tensor loss = batch_loss(model, text, comm);
    loss.backward();
    pl::optim::clip_grad_norm(parameters, 1.0);
    optimizer.step();
    // The loss is summed on the device, so that only a report waits for it.
    recent_loss += loss.detach();
  });

  std::int64_t reported = 0;
  auto since = std::chrono::steady_clock::now();
  for (std::int64_t step = 1; step <= steps; ++step) {
    optimizer.set_lr(rate(step - 1));
    take_step();
    if (step != 1 && step != steps && step % std::max<std::int64_t>(steps / 15, 1) != 0) continue;
    const auto count = static_cast<double>(step - reported);
    const double mean_loss = comm.all_reduce(recent_loss, {.op = "mean"}).item<double>() / count;
    const auto now = std::chrono::steady_clock::now();
    const double seconds = std::chrono::duration<double>(now - since).count();
    if (comm.rank() == 0) {
      std::printf("step %5lld/%lld   loss %.3f   %8.0f tokens/s\n", static_cast<long long>(step),
                  static_cast<long long>(steps), mean_loss,
                  count * batch_size * config.context / seconds);
      std::fflush(stdout);
    }
    recent_loss.assign(0);
    reported = step;
    since = now;
  }
}

void print_sample(const Gpt& model, std::int64_t length) {
  const auto draw = [](const Tensor& logits) { return pl::random::categorical(logits / 0.7); };
  for (const std::int64_t byte : model.generate({'\n'}, length, draw)) {
    // Control characters could upset the terminal.
    const bool is_control = (byte < ' ' && byte != '\n' && byte != '\t') || byte == 127;
    if (byte != '\r') std::putchar(is_control ? '?' : static_cast<int>(byte));
  }
  std::putchar('\n');
}

WeightFormat training_format(const CommandLine& options) {
  if (options.has("fp8") && options.has("sparse")) {
    throw std::invalid_argument("give --fp8 or --sparse, not both");
  }
  if (options.has("fp8")) return WeightFormat::fp8_training;
  return options.has("sparse") ? WeightFormat::two_of_four_training : WeightFormat::plain;
}

/// Zeroes what sparse training left out, so that the saved file is the network that was trained.
void drop_pruned_weights(const Gpt& model) {
  for (const auto& [name, weight] : model.state_dict()) {
    if (!name.starts_with("h.") || weight.ndim() != 2) continue;
    weight.T().assign(pl::sparse::prune_2_4(weight.T()).to_dense());
  }
}

void run(const CommandLine& options) {
  const WeightFormat format = training_format(options);
  const Communicator comm = pl::distributed::init();
  if (comm.size() > batch_size)
    throw std::invalid_argument("there are more ranks than a batch has rows");
  const pl::Device device = options.device(comm.local_rank());
  const std::int64_t steps = options.integer("steps", 1);
  const std::int64_t sample_length = options.integer("sample", 0);
  const std::filesystem::path out = options.text("out");
  if (out.extension() != ".safetensors" || !is_directory(absolute(out).parent_path())) {
    throw std::invalid_argument("--out must name a .safetensors file in a folder that exists");
  }
  const std::string corpus = read_corpus(options.text("text"));
  if (std::ssize(corpus) <= config.context) {
    throw std::invalid_argument(options.text("text") + " has " + std::to_string(corpus.size()) +
                                " bytes of text; training needs more than " +
                                std::to_string(config.context));
  }
  const Tensor text = pl::from_bytes(std::as_bytes(std::span(corpus)), pl::uint8,
                                     {std::ssize(corpus)}, {.device = device});

  pl::random::seed(options.integer("seed", 0));
  Gpt model(config, device);
  model.use(format);
  long long parameter_count = 0;
  for (const Tensor& weight : model.parameters()) parameter_count += weight.size();
  const pl::DeviceInfo info = pl::device_info(device);
  const std::string ranks = comm.size() > 1 ? ", in " + std::to_string(comm.size()) + " ranks" : "";
  if (comm.rank() == 0) {
    std::printf("Training %lld parameters on %zu bytes of text, on %s: %s (%s)%s\n\n",
                parameter_count, corpus.size(), device.name().c_str(), info.name.c_str(),
                info.capability.c_str(), ranks.c_str());
  }
  train(model, text, steps, comm);
  if (comm.rank() != 0) return;
  if (options.has("sparse")) drop_pruned_weights(model);

  pl::io::save(out, model.state_dict());
  std::printf("\nSaved %s. A sample from it:\n\n", out.string().c_str());
  Gpt saved(config, device);
  saved.load_state_dict(pl::io::load_tensors(out));
  print_sample(saved, sample_length);
}

}  // namespace

int main(int argc, char** argv) {
  return run_example({argv, argv + argc},
                     "Trains a small transformer on text, and samples from it.",
                     {{"text", ".", "a file, or a folder of documents and source files"},
                      device_option(),
                      {"steps", "1000", "how many batches to train on"},
                      {"fp8", "", "multiply in FP8, forward and backward", true},
                      {"sparse", "", "keep two of each four weights of the blocks", true},
                      {"seed", "0", "the seed of the weights, batches and sample"},
                      {"out", "transformer.safetensors", "where to save the weights"},
                      {"sample", "400", "how many bytes to sample"}},
                     run);
}
