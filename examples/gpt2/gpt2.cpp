// Runs a GPT-2 checkpoint from a folder: prints a greedy continuation, and can save the logits.
// With compressed weights, it also reports what they gain and lose.

#include <chrono>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "common/command_line.hpp"
#include "common/gpt.hpp"

namespace fs = std::filesystem;
namespace pl = plait;
using pl::Tensor;

namespace {

GptConfig read_config(const fs::path& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  try {
    const auto fields = nlohmann::json::parse(file);
    const bool is_standard = fields.value("activation_function", "gelu_new") == "gelu_new" &&
                             fields.value("scale_attn_weights", true) &&
                             fields.value("tie_word_embeddings", true) &&
                             !fields.value("scale_attn_by_inverse_layer_idx", false);
    if (!is_standard)
      throw std::runtime_error(path.string() +
                               " describes a variant of GPT-2 that this example lacks");
    return {fields.at("vocab_size"), fields.at("n_positions"),
            fields.at("n_embd"),     fields.at("n_layer"),
            fields.at("n_head"),     fields.value("layer_norm_epsilon", 1e-5)};
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error(path.string() + " is not a GPT-2 configuration: " + error.what());
  }
}

/// Without the prefix of a checkpoint that has a head, that head, and the causal masks of old ones.
pl::io::NamedTensors read_weights(const fs::path& path) {
  constexpr std::string_view prefix = "transformer.";
  pl::io::NamedTensors weights;
  for (const auto& [name, x] : pl::io::load_tensors(path, {}, {.mmap = true})) {
    if (name == "lm_head.weight" || name.ends_with(".attn.bias") || name.ends_with(".masked_bias"))
      continue;
    weights[name.substr(name.starts_with(prefix) ? prefix.size() : 0)] = x;
  }
  return weights;
}

std::vector<std::int64_t> parse_tokens(std::string list) {
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  std::vector<std::int64_t> tokens;
  for (std::string word; words >> word;) tokens.push_back(parse_integer(word, 0, "a token"));
  return tokens;
}

WeightFormat parse_format(const std::string& name) {
  if (name == "float32") return WeightFormat::plain;
  if (name == "fp8") return WeightFormat::fp8;
  if (name == "int8") return WeightFormat::int8;
  if (name == "2:4") return WeightFormat::two_of_four;
  throw std::invalid_argument("--weights must be float32, fp8, int8 or 2:4, not \"" + name + '"');
}

Tensor greedy(const Tensor& logits) { return logits.argmax(); }

/// Prints a row of the comparison. The speed is that of decoding from the first token.
void report(const std::string& name, const Gpt& model, const Tensor& ids) {
  constexpr int timed_tokens = 32;
  const Tensor loss = pl::nn::cross_entropy(model.logits(ids[{pl::newaxis, pl::slice(0, -1)}])[0],
                                            ids[pl::slice(1)]);
  const std::vector first{ids[0].item<std::int64_t>()};
  model.generate(first, 2, greedy);  // A GPU compiles its kernels on first use.
  const auto start = std::chrono::steady_clock::now();
  model.generate(first, timed_tokens, greedy);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::printf("%-8s %10.2f %10.3f %10.1f\n", name.c_str(), pl::exp(loss).item<double>(),
              static_cast<double>(model.weight_bytes()) / 1e6, timed_tokens / elapsed.count());
}

void run(const CommandLine& options) {
  const WeightFormat format = parse_format(options.text("weights"));
  const fs::path folder = options.text("model");
  const pl::Device device = options.device();
  const std::vector<std::int64_t> prompt = parse_tokens(options.text("tokens"));
  const GptConfig config = read_config(folder / "config.json");
  if (format != WeightFormat::plain && prompt.size() < 2) {
    throw std::invalid_argument("a perplexity needs at least two tokens");
  }
  const auto scope = pl::no_grad();
  Gpt original(config, device);
  original.load_state_dict(read_weights(folder / "model.safetensors"));
  Gpt model = original;
  model.use(format);

  for (const std::int64_t token : model.generate(prompt, options.integer("generate", 0), greedy)) {
    std::cout << token << ' ';
  }
  std::cout << '\n';
  const Tensor ids = pl::asarray(prompt, {.device = device});
  if (format != WeightFormat::plain) {
    std::printf("\nweights  perplexity         MB   tokens/s\n");
    report("float32", original, ids);
    report(options.text("weights"), model, ids);
  }
  if (options.text("logits").empty()) return;
  pl::io::save(options.text("logits"), {{"logits", model.logits(ids[pl::newaxis])[0]}});
}

}  // namespace

int main(int argc, char** argv) {
  return run_example({argv, argv + argc},
                     "Prints the token ids that GPT-2 continues a prompt with.",
                     {{"model", ".", "a folder with config.json and model.safetensors"},
                      {"tokens", "15496,11,616,1438,318", "the prompt's token ids"},
                      {"generate", "20", "how many tokens to add"},
                      {"weights", "float32", "or fp8, int8 or 2:4, compared on the prompt"},
                      {"logits", "", "a .safetensors file for the logits of the prompt"},
                      device_option()},
                     run);
}
