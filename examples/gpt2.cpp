// Runs a GPT-2 checkpoint from a folder: prints a greedy continuation, and can save the logits.

#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "command_line.hpp"
#include "gpt.hpp"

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

std::vector<std::int64_t> parse_tokens(std::string list) {
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  std::vector<std::int64_t> tokens;
  for (std::string word; words >> word;) tokens.push_back(parse_integer(word, 0, "a token"));
  return tokens;
}

void run(const CommandLine& options) {
  const fs::path folder = options.text("model");
  const pl::Device device = options.device();
  const std::vector<std::int64_t> prompt = parse_tokens(options.text("tokens"));
  const GptConfig config = read_config(folder / "config.json");
  const Gpt model(config, pl::io::load_tensors(folder / "model.safetensors", device));

  const auto greedy = [](const Tensor& logits) { return logits.argmax(); };
  for (const std::int64_t token : model.generate(prompt, options.integer("generate", 0), greedy)) {
    std::cout << token << ' ';
  }
  std::cout << '\n';
  if (options.text("logits").empty()) return;
  const Tensor ids = pl::asarray(prompt, {.device = device});
  pl::io::save(options.text("logits"), {{"logits", model.logits(ids[pl::newaxis])[0]}});
}

}  // namespace

int main(int argc, char** argv) {
  return run_example({argv, argv + argc},
                     "Prints the token ids that GPT-2 continues a prompt with.",
                     {{"model", ".", "a folder with config.json and model.safetensors"},
                      {"tokens", "15496,11,616,1438,318", "the prompt's token ids"},
                      {"generate", "20", "how many tokens to add"},
                      {"logits", "", "a .safetensors file for the logits of the prompt"},
                      {"device", "", "cpu or cuda; by default a GPU if there is one"}},
                     run);
}
