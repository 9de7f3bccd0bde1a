#pragma once

#include "tokenizer.hpp"

/// Sorts what a model writes into its reasoning, its answer and, for gpt-oss, each part's header.
struct Reply {
  std::string reasoning, answer, header;
  std::string Reply::* part = &Reply::answer;

  void add(Token token, const Tokenizer& tokenizer) {
    std::string text = tokenizer.decode(token);
    if (tokenizer.control(text) != token) {
      // Qwen3 leaves a blank line after its reasoning.
      if (!reasoning.empty() && (this->*part).empty()) text.erase(0, text.find_first_not_of('\n'));
      this->*part += text;
    } else if (text == "<think>" || text == "</think>") {
      part = text == "<think>" ? &Reply::reasoning : &Reply::answer;
    } else if (text == "<|start|>" || text == "<|channel|>") {
      header.clear();
      part = &Reply::header;
    } else if (text == "<|message|>") {
      part = header.starts_with("final") ? &Reply::answer : &Reply::reasoning;
    }
  }
};
