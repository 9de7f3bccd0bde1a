#pragma once

#include "config.hpp"

/// LoRA: a frozen matrix also adds the product of two thin ones, which are trained.
struct Adapter : nn::Module {
  nn::Linear down, up;

  void visit(const nn::Visitor& v) override { v("lora_A", down), v("lora_B", up); }
  /// `y`, the frozen matrix's result for x, with this one's added.
  Tensor operator()(const Tensor& x, const Tensor& y) const { return up(down(x), {.residual = y}); }
};

/// Adapters by the names of their matrices. Queries and keys get none, since GGUF files order those
/// rows differently from Hugging Face's, and an adapter would suit only one of the two.
struct Adapters : nn::Module {
  std::map<std::string, Adapter> by_name;

  Adapters() = default;
  /// New ones, which add nothing yet.
  Adapters(const Config& config, int64_t rank, pl::Device device) {
    if (config.is_gpt_oss) fail("a model with experts takes no adapter");
    for (int64_t i = 0; i < config.layers; ++i) {
      const auto add = [&](const char* matrix, int64_t in, int64_t out) {
        Adapter& adapter = by_name["model.layers." + std::to_string(i) + '.' + matrix];
        adapter.down = nn::Linear(in, rank, {.bias = false, .device = device});
        adapter.up = nn::Linear(rank, out, {.bias = false, .device = device});
        nn::init::zeros(adapter.up.weight);
      };
      add("self_attn.v_proj", config.width, config.kv_heads * config.head_size);
      add("self_attn.o_proj", config.heads * config.head_size, config.width);
      add("mlp.down_proj", config.hidden, config.width);
    }
  }

  /// Saved ones, frozen.
  static Adapters load(const fs::path& file, const Config& config, pl::Device device) {
    const pl::io::NamedTensors state = pl::io::load_tensors(file);
    const auto first = state.find("model.layers.0.mlp.down_proj.lora_A.weight");
    if (first == state.end()) fail(file.string(), " is no adapter");
    Adapters adapters(config, first->second.shape(0), device);
    adapters.load_state_dict(state);
    for (const Tensor& weight : adapters.parameters()) weight.set_requires_grad(false);
    return adapters;
  }

  void visit(const nn::Visitor& v) override {
    for (auto& [name, adapter] : by_name) v(name, adapter);
  }
};
