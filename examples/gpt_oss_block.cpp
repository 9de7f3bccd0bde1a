// A transformer block in the style of gpt-oss, with one expert and seeded weights. It shows that
// decoding token by token from a KV cache gives what one prefill does.

#include <cmath>
#include <iostream>
#include <stdexcept>

#include "common/command_line.hpp"
#include "plait/plait.hpp"

namespace pl = plait;
using pl::Tensor;

namespace {

constexpr std::int64_t batch = 2;
constexpr std::int64_t width = 192;
constexpr std::int64_t heads = 8;
constexpr std::int64_t kv_heads = 2;
constexpr std::int64_t head_size = 64;
constexpr std::int64_t expert_width = 256;
constexpr double rope_base = 150000;

/// The rotated keys and the values of the tokens so far, in [batch, heads, capacity, head size].
struct Cache {
  Cache(std::int64_t capacity, pl::Device device)
      : keys(pl::empty({batch, kv_heads, capacity, head_size}, {.device = device})),
        values(pl::empty(keys.shape(), {.device = device})) {}

  Tensor keys;
  Tensor values;
  std::int64_t length = 0;
};

/// A linear layer that keeps the variance of its input.
struct Dense {
  Dense(std::int64_t in, std::int64_t out, pl::Device device)
      : weight(pl::random::normal(0, 1 / std::sqrt(in), {.shape = {out, in}, .device = device})),
        bias(pl::random::normal(0, 0.1, {.shape = {out}, .device = device})) {}

  Tensor operator()(const Tensor& x, const pl::nn::LinearOptions& options = {}) const {
    return pl::nn::linear(x, weight, bias, options);
  }

  Tensor weight;
  Tensor bias;
};

class Block {
 public:
  Block(std::int64_t window, pl::Device device)
      : window_(window),
        attention_norm_(near_one(width, device)),
        qkv_(width, (heads + 2 * kv_heads) * head_size, device),
        sinks_(near_one(heads, device)),
        attention_out_(heads * head_size, width, device),
        expert_norm_(near_one(width, device)),
        gate_and_up_(width, 2 * expert_width, device),
        down_(expert_width, width, device) {}

  /// The output for x [batch, length, width], whose tokens come after the cached ones and are added
  /// to the cache.
  Tensor operator()(const Tensor& x, Cache& cache) const {
    const Tensor mixed = attend(qkv_(pl::nn::rms_norm(x, attention_norm_)), cache);
    const Tensor y = attention_out_(mixed, {.residual = x});
    const Tensor pairs =
        gate_and_up_(pl::nn::rms_norm(y, expert_norm_)).reshape({batch, -1, expert_width, 2});
    return down_(pl::nn::clamped_swiglu_interleaved(pairs), {.residual = y});
  }

 private:
  static Tensor near_one(std::int64_t size, pl::Device device) {
    return pl::random::normal(1, 0.2, {.shape = {size}, .device = device});
  }

  Tensor attend(const Tensor& qkv, Cache& cache) const {
    const std::int64_t length = qkv.shape(1);
    const std::int64_t start = cache.length;
    cache.length += length;
    const Tensor positions = pl::arange(start, cache.length, 1, {.device = qkv.device()});
    const auto rotated = [&](const Tensor& x) {
      return pl::nn::rope(x, positions, {.base = rope_base});
    };
    // Attention reads this slice of the cache in place.
    const auto extended = [&](const Tensor& past, const Tensor& recent) {
      pl::narrow(past, 2, start, length).assign(recent);
      return pl::narrow(past, 2, 0, cache.length);
    };
    const std::vector<Tensor> parts =
        pl::split(qkv.reshape({batch, length, -1, head_size}).transpose(1, 2),
                  {heads, heads + kv_heads}, {.axis = 1});
    const Tensor mixed = pl::nn::attention(
        rotated(parts[0]), extended(cache.keys, rotated(parts[1])),
        extended(cache.values, parts[2]), {.causal = true, .window = window_, .sinks = sinks_});
    return mixed.transpose(1, 2).reshape({batch, length, heads * head_size});
  }

  std::int64_t window_;
  Tensor attention_norm_;
  Dense qkv_;
  Tensor sinks_;
  Dense attention_out_;
  Tensor expert_norm_;
  Dense gate_and_up_;
  Dense down_;
};

void run(const CommandLine& options) {
  const pl::Device device = options.device();
  const std::int64_t tokens = options.integer("tokens", 1);
  pl::random::seed(options.integer("seed", 0));
  const Block block(options.integer("window", 1), device);
  const Tensor x = pl::random::normal(0, 1, {.shape = {batch, tokens, width}, .device = device});

  Cache prefill_cache(tokens, device);
  const Tensor prefilled = block(x, prefill_cache);

  Cache cache(tokens, device);
  const Tensor decoded = pl::empty(x.shape(), {.device = device});
  for (std::int64_t i = 0; i < tokens; ++i) {
    pl::narrow(decoded, 1, i, 1).assign(block(pl::narrow(x, 1, i, 1), cache));
  }

  const auto largest = [](const Tensor& values) { return pl::max(pl::abs(values)).item<float>(); };
  const float change = largest(prefilled - x);
  const float difference = largest(decoded - prefilled);
  std::cout << "largest change by the block " << change << '\n'
            << "largest difference between decoding and prefill " << difference << '\n';
  // Prefill and decoding add their terms in different orders, hence the tolerance. A NaN fails too.
  if (!(difference <= 1e-5 * change)) throw std::runtime_error("they differ by more than rounding");
}

}  // namespace

int main(int argc, char** argv) {
  return run_example({argv, argv + argc},
                     "Runs a gpt-oss-style block as one prefill and token by token, and compares.",
                     {{"tokens", "300", "the length of each sequence"},
                      {"window", "128", "how many keys a query sees"},
                      {"seed", "0", "for the weights and the input"},
                      device_option()},
                     run);
}
