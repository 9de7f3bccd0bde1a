#pragma once

#include "adapters.hpp"
#include "checkpoint.hpp"

/// One or more projections of the same input. Neighbours of the same format are one product.
struct Linear {
  struct Product {
    nn::PackedWeight weight;
    std::optional<Tensor> bias;
    /// Where the outputs of each projection but the first begin.
    pl::Dims cuts;
  };
  std::vector<Product> products;
  /// By the positions of the projections that have one.
  std::map<std::size_t, Adapter> adapters;
  /// Their size as a file would store them.
  int64_t bytes = 0;

  /// The only projection, plus the residual.
  Tensor operator()(const Tensor& x, const std::optional<Tensor>& residual = {}) const {
    const Tensor y = nn::linear(x, products[0].weight, products[0].bias, {.residual = residual});
    return adapters.empty() ? y : adapters.at(0)(x, y);
  }
  /// Each projection; with `experts` [tokens, k], by those experts.
  pl::Tensors each(const Tensor& x, const std::optional<Tensor>& experts = {}) const {
    pl::Tensors outputs;
    for (const auto& [weight, bias, cuts] : products) {
      const Tensor y =
          experts ? nn::expert_linear(x, weight, *experts, bias) : nn::linear(x, weight, bias);
      for (const Tensor& part : pl::split(y, cuts, {.axis = -1})) outputs.push_back(part);
    }
    for (const auto& [i, adapter] : adapters) outputs[i] = adapter(x, outputs[i]);
    return outputs;
  }
};

/// Moves a checkpoint's tensors to a device one at a time, so that the model is never held twice.
struct Loader {
  Checkpoint& checkpoint;
  pl::Device device;
  /// What matrices are converted to, unless it is empty: a dtype's name, or `q4_k_m`.
  std::string format;
  Config config{checkpoint.config};
  pl::DType activations =
      device.type() == "cuda" && format != "float32" ? pl::bfloat16 : pl::float32;
  Adapters adapters{};

  /// A tensor as it is stored. Throws, naming it, if it is missing or has another shape.
  Tensor tensor(const std::string& name, const pl::Shape& shape,
                pl::DType made_up = pl::float32) const {
    if (checkpoint.make_up) return checkpoint.make_up(name, shape, made_up);
    Tensor stored = take(name);
    check_shape(name, stored.shape(), shape);
    return stored;
  }

  /// The matrices of these names and shapes, with their biases if they have any.
  Linear linear(const std::vector<std::pair<std::string, pl::Shape>>& matrices) const {
    std::vector<Parts> all;
    all.reserve(matrices.size());
    for (const auto& [name, shape] : matrices) all.push_back(read(name, shape));
    Linear linear;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const auto found = adapters.by_name.find(matrices[i].first);
      if (found != adapters.by_name.end()) linear.adapters[i] = found->second;
    }
    for (std::size_t i = 0; i < all.size();) {
      auto [name, shape] = matrices[i];
      Parts joined = std::move(all[i]);
      pl::Dims cuts;
      const int outputs = shape.size() == 3 ? 1 : 0;              // They come after the experts.
      const int axis = joined.contains("qweight") ? 1 : outputs;  // GPTQ and AWQ are transposed.
      for (++i; i < all.size() && can_join(joined, all[i]); ++i) {
        for (auto& [part, x] : joined) x = part == "g_idx" ? x : join(x, all[i].at(part), axis);
        cuts.push_back(shape[outputs]);
        shape[outputs] += matrices[i].second[outputs];
      }
      const auto bias = joined.contains("bias") ? std::optional(joined["bias"]) : std::nullopt;
      for (const auto& [part, x] : joined) linear.bytes += x.nbytes();
      linear.products.push_back({pack(joined), bias, cuts});
      check_shape(name, linear.products.back().weight.shape(), shape);
    }
    return linear;
  }

 private:
  /// The tensors that make up a projection, by the last word of their names.
  using Parts = std::map<std::string, Tensor>;

  Tensor take(const std::string& name) const {
    if (!checkpoint.tensors.contains(name)) fail("the model lacks the tensor ", name);
    return checkpoint.tensors.extract(name).mapped().to_device(device);
  }

  static void check_shape(const std::string& name, const pl::Shape& shape,
                          const pl::Shape& expected) {
    if (shape != expected) fail(name, " is ", shape, ", but the model's sizes make it ", expected);
  }

  /// Blocks of FP8 scales may straddle the seam, and GPTQ's groups must be the same columns.
  static bool can_join(const Parts& a, const Parts& b) {
    return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
      return x.first == y.first && x.second.dtype() == y.second.dtype() &&
             x.first != "weight_scale_inv" &&
             (x.first != "g_idx" || x.second.tobytes() == y.second.tobytes());
    });
  }

  static Tensor join(const Tensor& a, const Tensor& b, int axis) {
    if (!is_block(a.dtype())) return pl::concat({a, b}, {.axis = std::min(axis, a.ndim() - 1)});
    return pl::from_blocks(join(pl::to_blocks(a), pl::to_blocks(b), axis), a.dtype());
  }

  /// Mixes dtypes as llama.cpp does, with more bits where they matter most.
  std::optional<pl::DType> wanted_dtype(const std::string& name, int64_t width) const {
    using namespace pl::quant;
    if (format.empty() || name.ends_with("router")) return std::nullopt;
    pl::DType dtype = format == "q4_k_m" ? q4_k : pl::DType(format);
    if (dtype == pl::float32 || dtype == pl::float16 || dtype == pl::bfloat16) return dtype;
    if (!is_block(dtype)) fail("--weights cannot be ", format);
    if (name == (config.is_tied ? "model.embed_tokens" : "lm_head") && dtype != q8_0) dtype = q6_k;
    if (format == "q4_k_m" && (name.ends_with("v_proj") || name.ends_with("down_proj"))) {
      const int64_t i = std::stoi(name.substr(name.find_first_of("0123456789"))), n = config.layers;
      if (i < n / 8 || i >= 7 * n / 8 || (i - n / 8) % 3 == 2) dtype = q6_k;
    }
    if (width % 32 != 0) return pl::bfloat16;
    if (width % 256 == 0 || !(dtype.name().ends_with("_k") || dtype == iq4_xs)) return dtype;
    // The row is no whole number of blocks of 256, so it gets blocks of 32.
    return dtype == q6_k ? q8_0 : dtype == q5_k ? q5_1 : dtype == q4_k ? q5_0 : iq4_nl;
  }

  Parts read(const std::string& name, const pl::Shape& shape) const {
    const auto has = [&](const std::string& part) {
      return checkpoint.tensors.contains(name + '.' + part);
    };
    if (has("weight_scale")) fail(name, " has a weight_scale, but only FP8 in blocks is supported");
    Strings quantized;
    if (has("blocks")) quantized = {"blocks", "scales"};
    if (has("weight_scale_inv")) quantized = {"weight", "weight_scale_inv"};
    if (has("qweight")) quantized = {"qweight", "qzeros", "scales"};
    if (has("g_idx")) quantized.emplace_back("g_idx");

    const std::optional<pl::DType> wanted = wanted_dtype(name, shape.back());
    const pl::DType made_up = shape.size() == 3 ? pl::quant::mxfp4 : wanted.value_or(pl::bfloat16);
    Parts parts;
    for (const std::string& part : quantized) parts[part] = take(name + '.' += part);
    if (quantized.empty()) parts["weight"] = tensor(name + ".weight", shape, made_up);
    if (wanted) parts = converted(parts, *wanted);
    // A GPU's tensor cores take floats of one dtype.
    if (activations == pl::bfloat16 && parts.size() == 1 && !is_block(parts["weight"].dtype()))
      parts = converted(parts, activations);
    if (has("bias") || (config.is_gpt_oss && name.starts_with("model.layers")))
      parts["bias"] = tensor(name + ".bias", pl::Shape(shape.begin(), shape.end() - 1));
    return parts;
  }

  Parts converted(Parts parts, pl::DType dtype) const {
    const bool is_plain = parts.size() == 1;
    const pl::DType stored = is_plain ? parts["weight"].dtype() : pl::uint8;
    // Experts that were trained in MXFP4 gain nothing from another format.
    const bool is_mxfp4 = stored == pl::quant::mxfp4 || parts.contains("blocks");
    if (stored == dtype || (is_mxfp4 && dtype != pl::float32)) return parts;
    const bool is_dense = is_plain && !is_block(stored);
    const Tensor values = is_dense ? parts["weight"] : pack(parts).astype(pl::float32);
    return {{"weight", values.astype(dtype, {.copy = false})}};
  }

  nn::PackedWeight pack(Parts& parts) const {
    using namespace pl::quant;
    const json scheme = config.settings.value("quantization_config", json::object());
    if (parts.contains("blocks")) return from_mxfp4(parts["blocks"], parts["scales"]);
    if (parts.contains("weight_scale_inv")) {
      const auto block = scheme.value("weight_block_size", std::array{128, 128});
      return from_scaled(parts["weight"], parts["weight_scale_inv"], {{{block[0], block[1]}}});
    }
    if (parts.contains("weight")) return nn::pack(parts["weight"]);
    if (scheme.value("quant_method", "") == "awq")
      return from_awq(parts["qweight"], parts["qzeros"], parts["scales"]);
    const auto groups = parts.contains("g_idx") ? std::optional(parts["g_idx"]) : std::nullopt;
    return from_gptq(parts["qweight"], parts["qzeros"], parts["scales"],
                     {.g_idx = groups, .bits = scheme.value("bits", 4)});
  }
};
