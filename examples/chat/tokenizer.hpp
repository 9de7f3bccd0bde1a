#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <queue>
#include <regex>
#include <unordered_map>

#include "basics.hpp"

/// A byte-level BPE as files store it, with each byte spelled as a printable character.
struct Vocabulary {
  /// No text becomes a control token, such as `<|im_start|>`.
  std::unordered_map<std::string, Token> ordinary{}, control{};
  /// Two tokens with a space between them. Earlier merges are made first.
  Strings merges{};
  /// Regular expressions that cut text into words, one after another. No merge crosses a cut.
  Strings patterns{};
  /// Whether a word that is a token is taken whole, whatever the merges would make of it.
  bool prefers_whole_words = false;
};

inline constexpr const char* gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Turns text into tokens and back.
class Tokenizer {
 public:
  explicit Tokenizer(const Vocabulary& vocabulary)
      : control_(vocabulary.control), prefers_whole_words_(vocabulary.prefers_whole_words) {
    for (const std::string& pattern : vocabulary.patterns) patterns_.push_back(compile(pattern));
    for (const auto& [name, id] : vocabulary.ordinary) ids_[texts_[id] = bytes_of(name)] = id;
    for (const auto& [name, id] : control_) texts_[id] = name;
    for (const std::string& merge : vocabulary.merges) {
      const std::string left = bytes_of(merge.substr(0, merge.find(' ')));
      const std::string right = bytes_of(merge.substr(merge.find(' ') + 1));
      if (ids_.contains(left) && ids_.contains(right) && ids_.contains(left + right))
        merges_.emplace(pair_of(ids_[left], ids_[right]),
                        Merge(merges_.size(), ids_[left + right]));
    }
  }

  /// Appends the tokens of any bytes. None of them is a control token.
  void encode(std::string_view text, Tokens& tokens, std::size_t pattern = 0) const {
    if (pattern == patterns_.size()) return encode_word(std::string(text), tokens);
    const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                                  pcre2_match_data_free);
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
    for (std::size_t done = 0; done < text.size();) {
      const bool found = pcre2_match(patterns_[pattern].get(), PCRE2_SPTR(text.data()), text.size(),
                                     done, PCRE2_NOTEMPTY, match.get(), nullptr) >= 0;
      // What lies between matches, such as invalid UTF-8, is a word too.
      const std::size_t end = !found ? text.size() : ends[0] > done ? ends[0] : ends[1];
      encode(text.substr(done, end - done), tokens, pattern + 1);
      done = end;
    }
  }

  /// An ordinary token's bytes, which may be part of a character, or a control token's name.
  std::string decode(Token token) const { return texts_.contains(token) ? texts_.at(token) : ""; }
  /// The control token of this name, or -1.
  Token control(const std::string& name) const {
    return control_.contains(name) ? control_.at(name) : -1;
  }

 private:
  /// The rank, and the token that results.
  using Merge = std::pair<int, Token>;

  static int64_t pair_of(Token left, Token right) { return (int64_t{left} << 32) + right; }

  static std::shared_ptr<pcre2_code> compile(std::string pattern) {
    // PCRE2's own \s also matches U+180E, which is no longer a space.
    pattern = std::regex_replace(pattern, std::regex(R"(\\s)"), R"(\p{White_Space})");
    pattern = std::regex_replace(pattern, std::regex(R"(\\S)"), R"(\P{White_Space})");
    int error = 0;
    PCRE2_SIZE place = 0;
    pcre2_code* code = pcre2_compile(PCRE2_SPTR(pattern.data()), pattern.size(),
                                     PCRE2_MATCH_INVALID_UTF | PCRE2_UCP, &error, &place, nullptr);
    if (code == nullptr) fail("PCRE2 cannot compile the tokenizer's pattern ", pattern);
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    return {code, pcre2_code_free};
  }

  /// Printable bytes spell themselves, and the characters from U+0100 on spell the others.
  static std::string bytes_of(std::string_view name) {
    std::string bytes;
    for (std::size_t i = 0; i < name.size(); ++i) {
      int c = static_cast<unsigned char>(name[i]);
      if (c > 127 && ++i < name.size()) c = (c & 31) << 6 | (name[i] & 63);
      // The others are 0 to 32, 127 to 160, and 173.
      bytes += static_cast<char>(c < 256 ? c : c < 289 ? c - 256 : c < 323 ? c - 162 : 173);
    }
    return bytes;
  }

  /// The word is a linked list, and a heap has its best merge, so time is not quadratic.
  void encode_word(const std::string& text, Tokens& tokens) const {
    if (prefers_whole_words_ && ids_.contains(text)) return tokens.push_back(ids_.at(text));
    Tokens word;
    for (const char byte : text) {
      // SmolLM2 has no token for a few rare bytes, and its own tokenizer drops them too.
      if (const auto found = ids_.find({byte}); found != ids_.end()) word.push_back(found->second);
    }
    const int size = static_cast<int>(word.size());
    std::vector<int> previous(size + 1), next(size);
    const auto merge_at = [&](int i) {
      const bool has_pair = i >= 0 && next[i] < size;
      const auto found = has_pair ? merges_.find(pair_of(word[i], word[next[i]])) : merges_.end();
      return found == merges_.end() ? Merge(-1, -1) : found->second;
    };
    std::priority_queue<std::pair<int, int>> best;  // Ranks and places, negated.
    const auto propose = [&](int i) {
      if (const int rank = merge_at(i).first; rank >= 0) best.emplace(-rank, -i);
    };
    for (int i = 0; i < size; ++i) {
      previous[i] = i - 1;
      next[i] = i + 1;
      propose(i);
    }
    while (!best.empty()) {
      const int rank = -best.top().first, i = -best.top().second;
      best.pop();
      if (merge_at(i).first != rank) continue;  // Another merge has taken one of the two.
      word[i] = merge_at(i).second;
      word[next[i]] = -1;
      next[i] = next[next[i]];
      previous[next[i]] = i;
      propose(previous[i]);
      propose(i);
    }
    for (int i = 0; i < size; i = next[i]) tokens.push_back(word[i]);
  }

  std::vector<std::shared_ptr<pcre2_code>> patterns_;
  std::unordered_map<std::string, Token> ids_, control_;
  std::unordered_map<Token, std::string> texts_;
  std::unordered_map<int64_t, Merge> merges_;
  bool prefers_whole_words_;
};
