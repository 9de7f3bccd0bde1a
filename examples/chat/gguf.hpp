#pragma once

// Translates a GGUF file's names into those of Hugging Face.

#include "checkpoint.hpp"

/// A GGUF file only names the patterns that cut text into words.
inline Strings patterns_named(const std::string& name) {
  const std::string suffix = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))", lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string signs = R"(| ?[^\s\p{L}\p{N}]+)", spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string words = suffix + '|' + lead + R"(\p{L}+|\p{N})";
  if (name == "smollm") return {R"(\p{N})", gpt2_pattern};
  if (name == "qwen2") return {words + signs + R"([\r\n]*)" + spaces};
  if (name == "llama-bpe") return {words + "{1,3}" + signs + R"([\r\n]*)" + spaces};
  if (name != "gpt-4o")
    fail("the tokenizer ", name, " is none of smollm, qwen2, llama-bpe and gpt-4o");
  return {lead + upper + '*' + lower + '+' + suffix + "?|" + lead + upper + '+' + lower + '*' +
          suffix + R"(?|\p{N}{1,3})" + signs + R"([\r\n/]*)" + spaces};
}

/// `blk.3.attn_q.weight` becomes `model.layers.3.self_attn.q_proj.weight`.
inline std::string translated(const std::string& name) {
  static const json words = json::parse(R"({
    "token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head",
    "blk": "model.layers", "attn_norm": "input_layernorm", "attn_sinks.weight": "self_attn.sinks",
    "attn_q": "self_attn.q_proj", "attn_k": "self_attn.k_proj", "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj", "ffn_norm": "post_attention_layernorm",
    "post_attention_norm": "post_attention_layernorm", "ffn_gate_inp": "mlp.router",
    "ffn_gate": "mlp.gate_proj", "ffn_gate_exps": "mlp.experts.gate_proj",
    "ffn_up": "mlp.up_proj", "ffn_up_exps": "mlp.experts.up_proj",
    "ffn_down": "mlp.down_proj", "ffn_down_exps": "mlp.experts.down_proj"})");
  const std::size_t dot = name.find('.');
  if (words.contains(name) || dot == std::string::npos) return words.value(name, name);
  return translated(name.substr(0, dot)) + '.' + translated(name.substr(dot + 1));
}

inline json config_of(const pl::io::Metadata& metadata, const std::string& architecture) {
  static const json keys = json::parse(R"({
    "block_count": "/num_hidden_layers", "context_length": "/max_position_embeddings",
    "embedding_length": "/hidden_size", "feed_forward_length": "/intermediate_size",
    "expert_count": "/num_local_experts", "expert_used_count": "/num_experts_per_tok",
    "attention.head_count": "/num_attention_heads", "attention.key_length": "/head_dim",
    "attention.head_count_kv": "/num_key_value_heads", "rope.freq_base": "/rope_theta",
    "attention.sliding_window": "/sliding_window", "rope.scaling.type": "/rope_scaling/rope_type",
    "attention.layer_norm_rms_epsilon": "/rms_norm_eps",
    "rope.scaling.factor": "/rope_scaling/factor",
    "rope.scaling.original_context_length": "/rope_scaling/original_max_position_embeddings"})");
  // The converter reorders the rows of Llama's q and k, so that neighbouring channels rotate.
  json config{{"model_type", architecture}, {"rope_interleaved", architecture == "llama"}};
  if (architecture == "gpt-oss")
    config = {{"model_type", "gpt_oss"}, {"rope_scaling", {{"truncate", false}}}};
  for (const auto& [key, place] : keys.items()) {
    const auto entry = metadata.find(architecture + '.' += key);
    if (entry == metadata.end()) continue;
    const auto* text = std::get_if<std::string>(&entry->second);
    config[json::json_pointer(place)] =
        text != nullptr ? json(*text) : json(entry->second.number());
  }
  return config;
}

/// Opens a GGUF file, or any of the files that it is split into.
inline Checkpoint open_gguf(const fs::path& file) {
  const pl::io::Metadata metadata = pl::io::metadata(file);
  const auto value = [&](const std::string& key) -> const pl::io::MetadataValue& {
    if (!metadata.contains(key)) fail(file.string(), " lacks the key ", key);
    return metadata.at(key);
  };
  const auto text = [&](const std::string& key) { return value(key).get<std::string>(); };
  Checkpoint model{config_of(metadata, text("general.architecture"))};
  check_support(model.config);
  if (metadata.contains("tokenizer.chat_template"))
    model.chat_template = text("tokenizer.chat_template");

  std::string kind = text("tokenizer.ggml.model");
  if (kind == "gpt2") kind = text("tokenizer.ggml.pre");
  Vocabulary& vocabulary = model.vocabulary;
  vocabulary.patterns = patterns_named(kind);
  vocabulary.merges = value("tokenizer.ggml.merges").get<Strings>();
  vocabulary.prefers_whole_words = kind == "llama-bpe" || kind == "gpt-4o";
  const auto& names = value("tokenizer.ggml.tokens").get<Strings>();
  const auto& types = value("tokenizer.ggml.token_type").get<std::vector<std::int32_t>>();
  constexpr std::int32_t normal = 1;
  for (Token id = 0; id < std::ssize(names); ++id)
    (types.at(id) == normal ? vocabulary.ordinary : vocabulary.control)[names[id]] = id;

  for (const auto& [name, stored] : pl::io::load_tensors(file, {}, {.mmap = true})) {
    model.tensors[translated(name)] = stored;
    if (name == "rope_freqs.weight") model.config["rope_divisors"] = stored.to_vector<double>();
  }
  model.config["vocab_size"] = names.size();
  model.config["tie_word_embeddings"] = !model.tensors.contains("lm_head.weight");
  return model;
}
