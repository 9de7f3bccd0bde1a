#pragma once

#include <mutex>

#include "ops/formula.hpp"
#include "plait/random.hpp"

namespace plait::detail {

struct GeneratorState {
  static GeneratorState& of(const random::Generator& generator) { return *generator.state_; }

  std::mutex mutex;
  std::uint64_t key = 0;
  std::uint64_t counter = 0;
};

/// Four random `uint32` words for this element: the Philox block at `counter` plus its index.
std::array<Value, 4> random_words(const Value& key, const Value& counter);

/// Where and what to draw, with every default filled in.
struct Draw {
  Shape shape;
  DType dtype;
  Device device;
  random::Generator generator;
};

/// Fills a tensor from a formula of the key, the counter and `parameters`, which are numbers. Each
/// of the formula's outputs fills one contiguous slab, so that no word of a block is wasted.
Tensor draw(const Formula& formula, const Draw& request,
            std::initializer_list<Argument> parameters);

}  // namespace plait::detail
