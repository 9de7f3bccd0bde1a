#pragma once

#include <ctime>
#include <iomanip>

#include "tokenizer.hpp"

inline std::string trimmed(std::string text) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text.erase(0, text.find_first_not_of(" \t\r\n"));
}

/// How a family of models expects a conversation to be written. `<|...|>` is a control token.
struct ChatFormat {
  /// What comes first, with `strftime`'s fields for the date.
  std::string preamble;
  /// What opens each side's turn, what ends a turn, and what follows `assistant` in an old one.
  std::string user, assistant, end, channel{};
  bool trims = false;

  /// The prompt for the next answer. The turns alternate, with the user's first and last. They
  /// stay text, even where they spell a control token.
  Tokens prompt(const Strings& turns, const Tokenizer& tokenizer) const {
    Tokens tokens;
    std::string text;  // All that lies between two control tokens is encoded together.
    const auto add_markup = [&](std::string_view markup) {
      for (std::size_t start = 0; (start = markup.find("<|")) != std::string_view::npos;) {
        const std::string name(markup.substr(start, markup.find("|>") + 2 - start));
        tokenizer.encode(std::exchange(text, "").append(markup.substr(0, start)), tokens);
        if (tokens.emplace_back(tokenizer.control(name)) < 0) fail("the tokenizer lacks ", name);
        markup.remove_prefix(start + name.size());
      }
      text += markup;
    };
    const std::time_t today = std::time(nullptr);
    add_markup(
        (std::ostringstream() << std::put_time(std::localtime(&today), preamble.c_str())).str());
    for (std::size_t i = 0; i < turns.size(); ++i) {
      add_markup(i % 2 == 0 ? user : assistant + channel);
      text += trims ? trimmed(turns[i]) : turns[i];
      add_markup(end);
    }
    add_markup(assistant);
    tokenizer.encode(text, tokens);
    return tokens;
  }
};

/// Recognizes a model's format by its control tokens, and its system message by its template.
inline ChatFormat chat_format_of(const Tokenizer& tokenizer, const std::string& chat_template) {
  const auto says = [&](const char* words) {
    return chat_template.find(words) != std::string::npos;
  };
  if (tokenizer.control("<|channel|>") >= 0) {
    return {
        "<|start|>system<|message|>You are ChatGPT, a large language model trained by OpenAI.\n"
        "Knowledge cutoff: 2024-06\nCurrent date: %Y-%m-%d\n\nReasoning: medium\n\n# Valid "
        "channels: analysis, commentary, final. Channel must be included for every message.<|end|>",
        "<|start|>user<|message|>", "<|start|>assistant", "<|end|>", "<|channel|>final<|message|>"};
  }
  if (tokenizer.control("<|im_start|>") >= 0) {
    const char* smol =
        "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by "
        "Hugging Face<|im_end|>\n";
    return {says("named SmolLM") ? smol : "", "<|im_start|>user\n", "<|im_start|>assistant\n",
            "<|im_end|>\n"};
  }
  if (tokenizer.control("<|eot_id|>") < 0)
    fail("the chat format is none of ChatML, Llama 3's and harmony");
  const auto header = [](const std::string& role) {
    return "<|start_header_id|>" + role + "<|end_header_id|>\n\n";
  };
  const std::string system = header("system") +
                             "Cutting Knowledge Date: December 2023\nToday Date: " +
                             (says("%d %b %Y") ? "%d %b %Y" : "26 Jul 2024") + "\n\n<|eot_id|>";
  return {.preamble = "<|begin_of_text|>" + (says("Cutting Knowledge") ? system : ""),
          .user = header("user"),
          .assistant = header("assistant"),
          .end = "<|eot_id|>",
          .trims = true};
}

/// The tokens that end an answer, with -1 for those of other families.
inline Tokens stops_of(const Tokenizer& tokenizer) {
  Tokens stops;
  for (const char* name : {"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>",
                           "<|end_of_text|>", "<|return|>", "<|call|>"})
    stops.push_back(tokenizer.control(name));
  return stops;
}
