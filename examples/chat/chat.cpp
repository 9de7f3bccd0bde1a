// A chat with Llama 3, SmolLM2, Qwen3 or gpt-oss. docs/inference.md walks through these files.

#include "bench.hpp"
#include "common/command_line.hpp"
#include "gguf.hpp"
#include "perplexity.hpp"
#include "seeded.hpp"
#include "serve.hpp"

namespace {

Checkpoint open_model(const CommandLine& options) {
  const std::string& name = options.text("model");
  if (fs::exists(name)) return fs::is_directory(name) ? open_folder(name) : open_gguf(name);
  std::optional<Checkpoint> seeded = open_seeded(name, options.device());
  if (!seeded || !options.has("bench"))
    fail("--model \"", name, "\" is no folder or file; see --help");
  return std::move(*seeded);
}

int64_t count(const CommandLine& options, const std::string& name, int64_t usual,
              int64_t least = 1) {
  const int64_t value = options.has(name) ? options.integer(name, least) : usual;
  if (value > 1 << 30) fail("--", name, " is too large");
  return value;
}

EngineOptions engine_options(const CommandLine& options, const Loader& loader) {
  EngineOptions chosen{.batch = count(options, "batch", options.has("prompts") ? 32 : 1)};
  chosen.context = std::min(count(options, "context", options.has("perplexity") ? 512 : 8192),
                            loader.config.context);
  chosen.cache = count(options, "cache", chosen.context * std::min<int64_t>(chosen.batch, 4));
  chosen.cache_dtype =
      options.has("cache-dtype") ? pl::DType(options.text("cache-dtype")) : loader.activations;
  if (!chosen.cache_dtype.is_floating()) fail("--cache-dtype must be a float");
  const bool is_greedy = options.has("bench") && !options.is_given("temperature");
  chosen.sampling = {.temperature = is_greedy ? 0 : options.number("temperature"),
                     .top_p = options.number("top-p")};
  nn::sample(pl::ones({1}), chosen.sampling);  // A bad setting fails now, and not after loading.
  return chosen;
}

void run(const CommandLine& options, const std::string& format) {
  if (options.has("seed")) pl::random::seed(options.integer("seed", 0));
  pl::reset_memory_stats(options.device());
  const double start = now();
  Checkpoint checkpoint = open_model(options);
  const Tokenizer tokenizer(std::exchange(checkpoint.vocabulary, {}));
  const Token first = options.has("perplexity") ? tokenizer.control("<|begin_of_text|>") : -1;
  Tokens text(first < 0 ? 0 : 1, first);
  for (const char* name : {"tokenize", "perplexity"}) {
    if (options.has(name)) tokenizer.encode(read_text(options.text(name)), text);
  }
  if (options.has("tokenize")) {
    std::cout << json(text) << '\n';
    return;
  }

  Loader loader{checkpoint, options.device(), format};
  if (options.has("adapter"))
    loader.adapters = Adapters::load(options.text("adapter"), loader.config, loader.device);
  EngineOptions settings = engine_options(options, loader);
  const Model model(loader);
  pl::synchronize(model.device);
  std::fprintf(stderr, "[loaded in %.1f s, on %s: %s]\n", now() - start,
               model.device.name().c_str(), pl::device_info(model.device).name.c_str());
  if (options.has("bench")) {
    std::cout << options.text("model") << ' ' << format << '\n';
    const Bench bench{model, settings, options.number("read-rate") * 1e9, options.text("profile")};
    const int64_t length = count(options, "prompt-size", 512, 0),
                  keys = count(options, "keys", 512, 0);
    if (length > 0) bench.time_prompt(length);
    if (keys > 0) bench.time_decoding(keys, count(options, "max-tokens", 128));
  } else if (options.has("perplexity")) {
    print_perplexity(model, settings, text, first, options.has("tokens"));
  } else {
    settings.stops = stops_of(tokenizer);
    Engine engine(model, settings);
    const Server server{engine, tokenizer, chat_format_of(tokenizer, checkpoint.chat_template),
                        count(options, "max-tokens", 1024), options.has("tokens")};
    Strings turns{options.text("prompt")};
    if (options.has("prompts")) {
      server.answer_all(options.text("prompts"));
    } else if (!options.is_given("prompt")) {
      server.converse();
    } else if (server.answer(turns) >= End::full_context && turns.back().empty()) {
      fail("the prompt leaves no room for an answer; raise --context or --cache");
    }
  }
  std::fprintf(stderr, "[peak memory %.2f MB]\n", pl::memory_stats(model.device).peak_bytes / 1e6);
}

void run_each_format(const CommandLine& options) {
  std::istringstream formats(options.text("weights") + ',');
  for (std::string format; std::getline(formats, format, ','); std::cout.flush())
    run(options, format);
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(
      {argv, argv + argc}, "Chats with Llama 3, SmolLM2, Qwen3 or gpt-oss.",
      {{"model", "", "a folder or a GGUF file; through ./dev chat, also OWNER/NAME[/FILE.gguf]"},
       {"prompt", "", "answer this text, in place of a conversation"},
       {"prompts", "", "answer each line of this file, by continuous batching"},
       {"weights", "", "convert them: float32, bfloat16, q8_0, q4_k_m and so on; A,B runs each"},
       {"adapter", "", "a file of LoRA weights from ./dev lora"},
       {"temperature", "0.6", "0 is greedy, as --bench is unless this is given"},
       {"top-p", "0.9", "the share of the probability to sample from"},
       {"seed", "", "makes the answers repeat"},
       {"max-tokens", "", "the longest answer; by default 1024, or 128 with --bench"},
       {"context", "", "the longest sequence; by default 8192, or 512 with --perplexity"},
       {"batch", "", "the most sequences at once; by default 1, or 32 with --prompts"},
       {"cache", "", "the tokens that the cache holds; by default a context for up to 4 sequences"},
       {"cache-dtype", "", "such as float8_e4m3fn; by default that of the activations"},
       device_option(),
       {"bench", "", "time --model, or llama-1b, llama-8b, qwen3-4b, gpt-oss-20b, moe-128", true},
       {"prompt-size", "", "with --bench, the timed prompt's length, or 0; by default 512"},
       {"keys", "", "with --bench, the length that decoding starts from, or 0; by default 512"},
       {"read-rate", "0", "with --bench, the memory's GB/s, from which the floor follows"},
       {"profile", "", "with --bench, write the traces PROFILE-prompt.json and -decoding.json"},
       {"perplexity", "", "score the text in this file"},
       {"tokenize", "", "print the tokens of the text in this file"},
       {"tokens", "", "also print token ids, or with --perplexity their log-likelihoods", true}},
      run_each_format);
}
