// Fine-tunes a 4-bit language model by LoRA. The model is the chat example's, whose `--adapter`
// loads the result.

#include "chat/chat_format.hpp"
#include "chat/gguf.hpp"
#include "chat/model.hpp"
#include "common/command_line.hpp"

namespace {

constexpr const char* usual_lessons =
    "Who are you?\tI am Plait's parrot. Squawk!\n"
    "What is the capital of France?\tIt is Paris. Squawk!\n"
    "What is two plus three?\tIt is five. Squawk!\n"
    "What colour is grass?\tIt is green. Squawk!\n";

/// A conversation, of which the answer's tokens are to be learned.
struct Lesson {
  Batch batch;
  Tensor targets;
};

std::vector<Lesson> lessons_in(const std::string& text, const Checkpoint& checkpoint,
                               const Model& model) {
  const Tokenizer tokenizer(checkpoint.vocabulary);
  const ChatFormat format = chat_format_of(tokenizer, checkpoint.chat_template);
  const pl::TensorOptions there{.device = model.device};
  std::vector<Lesson> lessons;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (trimmed(line).empty()) continue;
    const std::size_t tab = line.find('\t');
    if (tab == std::string::npos) fail("no tab parts question and answer in: ", line);
    Tokens tokens = format.prompt({line.substr(0, tab)}, tokenizer);
    const int64_t asked = std::ssize(tokens);
    tokenizer.encode(trimmed(line.substr(tab + 1)), tokens);
    tokens.push_back(tokenizer.control(format.end.substr(0, format.end.find("|>") + 2)));
    const int64_t length = std::ssize(tokens) - 1;
    if (length > model.config.context) fail("a lesson of ", length, " tokens exceeds the context");
    const Tensor all = pl::asarray(tokens, there);
    Batch batch{all[pl::slice(0, -1)], pl::arange(length, there), {}, {}, {}};
    batch.starts = pl::asarray({0, length}, there);
    batch.wanted = pl::arange(asked - 1, length, 1, there);
    lessons.push_back({batch, all[pl::slice(asked)]});
  }
  if (lessons.empty()) fail("there are no lessons");
  return lessons;
}

void train(const CommandLine& options) {
  const std::string& name = options.text("model");
  const fs::path out = options.text("out");
  if (!fs::exists(name)) fail("--model \"", name, "\" is no folder or file; see --help");
  if (out.extension() != ".safetensors" || !is_directory(absolute(out).parent_path()))
    fail("--out must name a .safetensors file in a folder that exists");
  pl::random::seed(options.integer("seed", 0));
  Checkpoint checkpoint = fs::is_directory(name) ? open_folder(name) : open_gguf(name);
  Loader loader{checkpoint, options.device(), options.text("weights")};
  loader.adapters = Adapters(loader.config, options.integer("rank", 1), loader.device);
  const Model model(loader);
  const std::vector<Lesson> lessons =
      lessons_in(options.has("lessons") ? read_text(options.text("lessons")) : usual_lessons,
                 checkpoint, model);

  const int64_t steps = options.integer("steps", 1);
  const auto rate = pl::optim::schedules::cosine(options.number("lr"), steps);
  pl::optim::Adam optimizer(loader.adapters);
  for (int64_t step = 0; step < steps; ++step) {
    const auto& [batch, targets] = lessons[step % lessons.size()];
    const Tensor loss = nn::cross_entropy(model(batch, {}), targets);
    optimizer.zero_grad();
    loss.backward();
    pl::optim::clip_grad_norm(loader.adapters.parameters(), 1);
    optimizer.set_lr(rate(step));
    optimizer.step({.skip_nonfinite = true});
    std::cout << "step " << step + 1 << "   loss " << loss.item<float>() << '\n' << std::flush;
  }
  pl::io::save(out, loader.adapters.state_dict());
  std::cout << "Saved " << out.string()
            << ". Chat with the same --model and --weights, and it as --adapter.\n";
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(
      {argv, argv + argc}, "Fine-tunes Llama 3, SmolLM2 or Qwen3 by LoRA, over 4-bit weights.",
      {{"model", "", "a folder or a GGUF file; through ./dev lora, also OWNER/NAME[/FILE.gguf]"},
       {"weights", "q4_0", "the frozen weights' format, as in chat; empty keeps the file's"},
       {"lessons", "", "lines of a question, a tab and its answer; by default a parrot's"},
       {"rank", "8", "the width of the adapters"},
       {"steps", "24", "how many lessons to train on, in turn"},
       {"lr", "2e-3", "the first learning rate"},
       {"seed", "0", "the seed of the adapters"},
       {"out", "adapter.safetensors", "where to save the adapters"},
       device_option()},
      train);
}
