#pragma once

#include "chat_format.hpp"
#include "engine.hpp"
#include "reply.hpp"

/// Puts text through an engine. Answers go to standard output, and all else to standard error.
struct Server {
  Engine& engine;
  const Tokenizer& tokenizer;
  ChatFormat format;
  int64_t max_tokens;
  bool lists_tokens;

  /// Streams the model's next turn, and adds it to `turns`.
  End answer(Strings& turns) const {
    const Tokens prompt = format.prompt(turns, tokenizer);
    Tokens written;
    Reply reply;
    End end{};
    double start = now(), first = start;
    const auto on_token = [&](Token token) {
      if (written.empty()) first = now();
      written.push_back(token);
      const std::size_t reasoned = reply.reasoning.size(), answered = reply.answer.size();
      reply.add(token, tokenizer);
      if (reasoned > 0 && answered == 0 && !reply.answer.empty()) std::cerr << '\n';
      std::cerr << reply.reasoning.substr(reasoned);
      std::cout << reply.answer.substr(answered) << std::flush;
    };
    engine.submit({prompt, max_tokens, on_token, [&](End why) { end = why; }});
    while (engine.step()) continue;
    std::cout << '\n' << std::flush;
    std::fprintf(stderr, "[%zu tokens read in %.2f s; %zu written, %.1f a second; ended by %s]\n",
                 prompt.size(), first - start, written.size(), written.size() / (now() - first),
                 name_of(end));
    if (lists_tokens) std::cerr << json{{"prompt_tokens", prompt}, {"tokens", written}} << '\n';
    turns.push_back(reply.answer);
    return end;
  }

  /// Answers each line of standard input in turn, as one conversation.
  void converse() const {
    std::cerr << "Type a message, or Ctrl-D to leave.\n";
    Strings turns;
    while (std::cerr << "\n> " && read_line(std::cin, turns.emplace_back())) {
      if (answer(turns) < End::full_context) continue;
      std::cerr << "[The conversation starts afresh.]\n";
      turns.clear();
    }
  }

  /// Answers each line of a file by itself, and prints a JSON object for each, in their order.
  void answer_all(const fs::path& file) const {
    std::deque<json> results;
    int64_t requests = 0, written = 0;
    const double start = now();
    std::string text = read_text(file);
    std::ranges::replace(text, '\r', '\n');  // Any line ending serves, as blank lines are skipped.
    std::istringstream lines(text);
    for (std::string line; read_line(lines, line); ++requests) {
      const Tokens prompt = format.prompt({line}, tokenizer);
      json& result = results.emplace_back(json{{"prompt", line}, {"tokens", json::array()}});
      if (lists_tokens) result["prompt_tokens"] = prompt;
      const auto on_end = [&](End end) {
        Reply reply;
        for (const Token token : result["tokens"]) reply.add(token, tokenizer);
        written += std::ssize(result["tokens"]);
        if (!lists_tokens) result.erase("tokens");
        if (!reply.reasoning.empty()) result["reasoning"] = reply.reasoning;
        result.update({{"answer", reply.answer}, {"end", name_of(end)}});
        for (; !results.empty() && results[0].contains("end"); results.pop_front())
          std::cout << results[0].dump(-1, ' ', false, json::error_handler_t::replace) << '\n'
                    << std::flush;
      };
      engine.submit({prompt, max_tokens, [&](Token token) { result["tokens"] += token; }, on_end});
      while (engine.waiting() > 256) engine.step();
    }
    while (engine.step()) continue;
    std::fprintf(stderr, "[%jd requests; %jd tokens written in %.2f s]\n", requests, written,
                 now() - start);
  }

  static const char* name_of(End end) {
    return std::array{"stop", "max tokens", "full context", "full cache"}[static_cast<int>(end)];
  }

  /// Reads the next line that is not blank, without its line ending.
  static bool read_line(std::istream& in, std::string& line) {
    while (std::getline(in, line) && line.find_first_not_of(" \t\r") == std::string::npos) continue;
    if (line.ends_with('\r')) line.pop_back();
    return !in.fail();
  }
};
