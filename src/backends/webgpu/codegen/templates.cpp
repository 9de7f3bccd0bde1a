#include "backends/webgpu/codegen/templates.hpp"

#include <algorithm>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "embedded/wgsl.hpp"
#include "platform/errors.hpp"

namespace plait::detail::webgpu {
namespace {

using Pieces = std::vector<std::string_view>;
using Lines = std::span<const std::string_view>;

bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_in_word(char c) {
  return is_capital(c) || is_digit(c) || (c >= 'a' && c <= 'z') || c == '_';
}

/// The longest runs of characters for which `belongs` holds.
template <class Test>
Pieces runs_of(std::string_view text, const Test& belongs) {
  Pieces runs;
  for (auto end = text.begin();;) {
    const auto begin = std::find_if(end, text.end(), belongs);
    if (begin == text.end()) return runs;
    end = std::find_if_not(begin, text.end(), belongs);
    runs.emplace_back(begin, end);
  }
}

Pieces lines_of(std::string_view text) {
  return runs_of(text, [](char c) { return c != '\n'; });
}

std::string_view file_named(std::string_view name) {
  for (const auto& [file, content] : embedded::wgsl) {
    if (file == name) return content;
  }
  fail<Error>("webgpu", "there is no kernel named ", name);
}

std::string substituted(std::string_view line, const Substitutions& substitutions) {
  std::string result;
  for (std::size_t at = 0; (at = line.find('$')) != std::string_view::npos;) {
    std::size_t end = at + 2;
    while (is_capital(line[at + 1]) && end < line.size() && is_capital(line[end])) ++end;
    const auto found = substitutions.find(line.substr(at + 1, end - at - 1));
    if (found == substitutions.end()) fail<Error>("webgpu", "nothing stands for the $ in ", line);
    result.append(line.substr(0, at)).append(found->second);
    line.remove_prefix(end);
  }
  return result.append(line);
}

class Expander {
 public:
  std::string expanded(std::string_view text, const Substitutions& substitutions) && {
    expand(lines_of(text), substitutions);
    return std::move(output_);
  }

 private:
  static bool opens_block(std::string_view line) {
    return line.starts_with("#if") || line.starts_with("#for");
  }

  /// How many lines come before the next #elif, #else or #end of the first one's block.
  static std::size_t branch_length(Lines lines) {
    int depth = 0;
    for (std::size_t i = 1; i < lines.size(); ++i) {
      if (depth == 0 && lines[i].starts_with("#e")) return i;
      depth += opens_block(lines[i]) ? 1 : lines[i] == "#end" ? -1 : 0;
    }
    fail<Error>("webgpu", "no #end follows ", lines[0]);
  }

  static Pieces words_of(const std::string& directive) {
    return runs_of(directive, [](char c) { return c != ' '; });
  }

  std::string meaning(std::string_view word) const {
    const auto found = meanings_.find(word);
    return found == meanings_.end() ? std::string(word) : found->second;
  }

  int number(std::string_view word) const {
    const std::string digits = meaning(word);
    if (!is_digit(digits[0])) fail<Error>("webgpu", word, " is no number");
    return std::stoi(digits);
  }

  bool holds(const std::string& condition) const {
    const Pieces words = words_of(condition);
    if (words.size() < 4) return words[0] == "#else" || number(words[1]) != 0;
    if (words[2] == "<") return number(words[1]) < number(words[3]);
    return (meaning(words[1]) == meaning(words[3])) == (words[2] == "==");
  }

  void repeat(const Pieces& words, Lines body, Substitutions substitutions) {
    std::vector<std::string> values(words.begin() + 2, words.end());
    if (values.size() == 1) {
      values.resize(number(words[2]));
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::to_string(i);
    }
    for (const std::string& value : values) {
      substitutions[std::string(words[1])] = value;
      expand(body, substitutions);
    }
  }

  /// Expands the block that `lines` begin with, and returns the lines from its #end on.
  Lines expand_block(Lines lines, const Substitutions& substitutions) {
    for (bool is_done = false; lines[0] != "#end";) {
      const std::string directive = substituted(lines[0], substitutions);
      const Lines body = lines.subspan(1, branch_length(lines) - 1);
      if (directive.starts_with("#for")) {
        repeat(words_of(directive), body, substitutions);
      } else if (!is_done && holds(directive)) {
        is_done = true;
        expand(body, substitutions);
      }
      lines = lines.subspan(body.size() + 1);
    }
    return lines;
  }

  void expand_line(const std::string& line) {
    if (line.starts_with("#include")) {
      const Pieces words = words_of(line);
      Substitutions given;
      for (std::size_t i = 2; i < words.size(); ++i) given[i == 2 ? "A" : "B"] = meaning(words[i]);
      return expand(lines_of(file_named(words[1])), given);
    }
    if (line.starts_with("#let") || line.starts_with("const") || line.starts_with("alias")) {
      const Pieces words = runs_of(line, is_in_word);
      if (words.size() == 3) meanings_[std::string(words[1])] = words[2];
    }
    if (!line.starts_with('#')) output_.append(line).push_back('\n');
  }

  void expand(Lines lines, const Substitutions& substitutions) {
    for (; !lines.empty(); lines = lines.subspan(1)) {
      if (opens_block(lines[0])) {
        lines = expand_block(lines, substitutions);
      } else if (lines[0].find("//") != lines[0].find_first_not_of(' ')) {
        expand_line(substituted(lines[0], substitutions));
      }
    }
  }

  Substitutions meanings_;
  std::string output_;
};

/// The text of each declaration by its name. Of two with one name, the first counts.
using Declarations = std::map<std::string_view, std::string_view>;

std::string_view declared_name(std::string_view line) {
  if (const std::size_t at = line.find("var<"); at != std::string_view::npos) {
    return runs_of(line.substr(line.find('>', at)), is_in_word)[0];
  }
  return runs_of(line.substr(line.starts_with('@') ? line.find("fn ") : 0), is_in_word)[1];
}

/// Only a declaration's first line begins with a word or an attribute.
Declarations declarations_in(std::string_view text) {
  Pieces heads = lines_of(text);
  std::erase_if(heads, [](auto line) { return !is_in_word(line[0]) && line[0] != '@'; });
  Declarations declarations;
  const auto start_of = [&](std::size_t i) {
    return i < heads.size() ? static_cast<std::size_t>(&heads[i][0] - &text[0]) : text.size();
  };
  for (std::size_t i = 0; i < heads.size(); ++i) {
    declarations.emplace(declared_name(heads[i]),
                         text.substr(start_of(i), start_of(i + 1) - start_of(i)));
  }
  return declarations;
}

const Declarations& library_declarations() {
  static const auto* text = new std::string(
      Expander().expanded("#include prelude\n#include integers\n#include math", {}));
  static const auto* declarations = new Declarations(declarations_in(*text));
  return *declarations;
}

}  // namespace

std::string instantiate(std::string_view file, const Substitutions& substitutions) {
  return Expander().expanded(file_named(file), substitutions);
}

std::string link(std::string_view text) {
  const std::string expanded = Expander().expanded(text, {});
  const Declarations own = declarations_in(expanded);
  std::string shader;
  std::set<std::string_view> seen{"main"};
  for (Pieces needed{"main"}; !needed.empty();) {
    const std::string_view name = needed.back();
    needed.pop_back();
    const Declarations& home = own.contains(name) ? own : library_declarations();
    const auto found = home.find(name);
    if (found == home.end()) continue;
    shader += found->second;
    for (const std::string_view word : runs_of(found->second, is_in_word)) {
      if (seen.insert(word).second) needed.push_back(word);
    }
  }
  return shader;
}

std::string as_stage(std::string_view text, std::string_view name) {
  const std::string expanded = Expander().expanded(text, {});
  const Declarations own = declarations_in(expanded);
  std::string renamed;
  const char* copied = expanded.data();
  for (const std::string_view word : runs_of(expanded, is_in_word)) {
    if (word != "u" && !own.contains(word)) continue;
    const char* end = word.data() + word.size();
    renamed.append(std::exchange(copied, end), end).append(word == "u" ? "." : "_").append(name);
  }
  return renamed.append(copied);
}

bool is_in_library(std::string_view name) { return library_declarations().contains(name); }

}  // namespace plait::detail::webgpu
