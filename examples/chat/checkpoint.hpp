#pragma once

#include "tokenizer.hpp"

/// A model in the terms of a Hugging Face folder, whatever form it came in.
struct Checkpoint {
  json config{};
  Vocabulary vocabulary{};
  std::string chat_template{};
  /// Mapped from the files, so that nothing is read before it is used.
  pl::io::NamedTensors tensors{};
  /// If set, it makes up the tensors that are missing.
  std::function<Tensor(const std::string& name, pl::Shape, pl::DType)> make_up{};
};

/// Refuses a model that would otherwise load, and then compute something else.
inline void check_support(const json& config) {
  static const json supported = json::parse(R"({
    "/model_type": ["llama", "qwen3", "gpt_oss"], "/hidden_act": ["silu"],
    "/use_sliding_window": [false], "/quantization_config/checkpoint_format": ["gptq"],
    "/quantization_config/quant_method": ["gptq", "awq", "fp8", "mxfp4"]})");
  if (!config.contains("model_type")) fail("the model does not name its model_type");
  for (const auto& [key, choices] : supported.items()) {
    const json value = config.value(json::json_pointer(key), choices[0]);
    if (std::count(choices.begin(), choices.end(), value) == 0)
      fail("the model's ", key.substr(1), " is ", value, ", which is not among ", choices);
  }
}

inline json read_json(const fs::path& file) try {
  return json::parse(read_text(file));
} catch (const json::exception& error) {
  fail(file.string(), ": ", error.what());
}

inline void add_patterns(const json& step, Strings& patterns) {
  const std::string type = step.is_object() ? step.at("type") : "none";
  if (type == "Sequence") {
    for (const json& inner : step.at("pretokenizers")) add_patterns(inner, patterns);
  } else if (type == "Split" || type == "Digits") {
    const char* digits = step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)";
    patterns.push_back(type == "Split" ? step.at("pattern").at("Regex") : json(digits));
  } else if (type != "ByteLevel") {
    fail("the tokenizer is no byte-level BPE: its pre-tokenizer is ", type);
  } else if (step.value("use_regex", true)) {
    patterns.emplace_back(gpt2_pattern);
  }
}

inline Vocabulary vocabulary_of(const json& tokenizer) {
  const json& model = tokenizer.at("model");
  Vocabulary vocabulary{.prefers_whole_words = model.value("ignore_merges", false)};
  add_patterns(tokenizer.at("pre_tokenizer"), vocabulary.patterns);
  for (const auto& [name, id] : model.at("vocab").items()) vocabulary.ordinary[name] = id;
  for (const json& added : tokenizer.at("added_tokens")) {
    vocabulary.control[added.at("content")] = added.at("id");
    vocabulary.ordinary.erase(added.at("content").get<std::string>());
  }
  for (const json& merge : model.at("merges")) {
    const auto half = [&](int i) { return merge.at(i).get<std::string>(); };
    vocabulary.merges.push_back(merge.is_array() ? half(0) + ' ' + half(1)
                                                 : merge.get<std::string>());
  }
  return vocabulary;
}

/// Gives the tensors of gpt-oss's experts the names and axes that other matrices have.
inline pl::io::NamedTensors regularized(const std::string& name, const Tensor& stored) {
  static const std::regex expert(R"((.*\.experts\.)(gate_up|down)_proj(?:_(bias|blocks|scales))?)");
  std::smatch match;
  if (!std::regex_match(name, match, expert)) return {{name, stored}};
  const Tensor rows = match[3].matched ? stored : stored.mT();
  const std::string part = "_proj." + (match[3].matched ? match.str(3) : "weight");
  if (match[2] == "down") return {{match.str(1) + "down" + part, rows}};
  return {{match.str(1) + "gate" + part, rows[{pl::slice(), pl::slice(0, pl::none, 2)}]},
          {match.str(1) + "up" + part, rows[{pl::slice(), pl::slice(1, pl::none, 2)}]}};
}

/// Opens a Hugging Face folder.
inline Checkpoint open_folder(const fs::path& folder) {
  Checkpoint model{read_json(folder / "config.json")};
  check_support(model.config);
  model.vocabulary = vocabulary_of(read_json(folder / "tokenizer.json"));
  for (const char* file : {"chat_template.jinja", "tokenizer_config.json"}) {
    if (fs::exists(folder / file)) model.chat_template += read_text(folder / file);
  }
  fs::path file = folder / "model.safetensors.index.json";
  if (!fs::exists(file)) file = folder / "model.safetensors";
  for (const auto& [name, stored] : pl::io::load_tensors(file, {}, {.mmap = true}))
    model.tensors.merge(regularized(name, stored));
  return model;
}
