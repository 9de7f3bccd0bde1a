#include "backends/cpu/map/interpreter.hpp"

#include <utility>

#include "backends/cpu/simd/strided.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t least_prefetched_run = 256;

/// The elements that the steps take at once while they prefetch, or 0 if that gains nothing.
std::int64_t prefetching_piece(const Plan& plan, Arrays inputs, std::int64_t longest_run) {
  const auto is_beyond_l2 = [](const Array* array) { return array->byte_count() > (1 << 20); };
  if (longest_run < least_prefetched_run || std::ranges::none_of(inputs, is_beyond_l2)) return 0;
  // One step over several inputs keeps memory busy by itself.
  if (plan.steps.size() <= 1 && plan.loads.size() != 1) return 0;
  // Half tiles overlap more of one step's traffic with the next steps, but take more calls.
  const auto converts = [](const Plan::Access& load) { return load.convert != nullptr; };
  const bool memory_bounds_it =
      plan.steps.size() <= plan.whole_tiles.size() && std::ranges::none_of(plan.loads, converts);
  return memory_bounds_it ? plan.tile / 2 : plan.tile;
}

/// Fills a register's first `n` elements, and perhaps the rest of their last cache line.
void fill(std::byte* tile, std::uint64_t bits, int size, std::int64_t n) {
  const std::uint64_t word = size == 8 ? bits : (bits & 0xFFFFFFFF) * 0x100000001;
  repeat_word(tile, word, n * size);
}

}  // namespace

Interpreter::Interpreter(const Plan& plan, const ScalarBits& scalars, Arrays inputs, Arrays outputs,
                         std::span<const std::int64_t> strides, std::int64_t longest_run,
                         Lookahead* lookahead)
    : plan_(plan),
      inputs_(inputs),
      outputs_(outputs),
      strides_(strides),
      width_(std::min(plan.tile, longest_run)),
      lookahead_(lookahead),
      registers_(find_registers()),
      repeated_(plan.loads.size(), nullptr),
      piece_(lookahead == nullptr ? prefetching_piece(plan, inputs, longest_run) : 0) {
  tiles_.resize(plan.registers.size());
  for (int value = 0; value < std::ssize(tiles_); ++value) tiles_[value] = register_of(value);
  for (const auto& [value, size, is_scalar, immediate] : plan.uniforms) {
    fill(register_of(value), is_scalar ? scalars[immediate] : immediate, size, width_);
  }
  for (const Plan::Step& step : plan.uniform_steps) run_step(step, width_);
}

std::byte* Interpreter::find_registers() {
  if (plan_.register_count < inline_registers) return inline_storage_;
  // One more register stages strided elements that also need converting.
  const std::size_t bytes = (plan_.register_count + 1) * Plan::register_bytes;
  if (lookahead_ == nullptr) return thread_scratch(bytes);
  own_registers_ = lines_for(bytes);
  return reinterpret_cast<std::byte*>(own_registers_.data());
}

inline std::byte* Interpreter::address(const Array& array, const Plan::Access& access,
                                       std::int64_t offset) const {
  return static_cast<std::byte*>(array.storage->memory()) +
         (array.offset + offset) * access.element_size + access.offset;
}

inline void Interpreter::run_step(const Plan::Step& step, std::int64_t n) const {
  const auto& [a, b, c] = step.operands;
  (&step == streamed_step_ ? plan_.streaming_last_step : step.kernel)(
      tiles_[step.result], tiles_[a], tiles_[b], tiles_[c], n);
}

[[gnu::always_inline]] inline void Interpreter::load(const Plan::Access& access,
                                                     const std::int64_t* offsets,
                                                     std::int64_t start, std::int64_t n) {
  const std::int64_t stride = strides_[access.operand];
  const std::int64_t step = stride * access.element_size;
  std::byte* source =
      address(*inputs_[access.operand], access, offsets[access.operand] + start * stride);
  if (piece_ > 0 && (stride == 1 || stride == 2) && access.offset == 0) {
    // The two halves of interleaved pairs are one stream.
    const bool is_new = streams_.empty() || streams_.back().address + access.element_size != source;
    if (is_new) streams_.push_back({source, step});
  }
  // With several outputs, one might overwrite an input that another has yet to store.
  if (step == access.size && access.convert == nullptr &&
      (outputs_.size() < 2 || !access.is_stored)) {
    tiles_[access.value] = source;
    return;
  }
  std::byte* tile = register_of(access.value);
  if (step == 0) {
    if (std::exchange(repeated_[&access - plan_.loads.data()], source) == source) return;
    n = 1;
  }
  if (access.convert == nullptr) {
    copy_strided(tile, access.size, source, step, n, access.size);
  } else if (step == access.size || n == 1) {
    access.convert(tile, source, nullptr, nullptr, n);
  } else {
    copy_strided(staging(), access.size, source, step, n, access.size);
    access.convert(tile, staging(), nullptr, nullptr, n);
  }
  if (step == 0) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, tile, sizeof bits);
    fill(tile, bits, access.value_size, width_);
  }
}

inline void Interpreter::move_tiles(std::int64_t elements) {
  for (const auto& [value, size] : plan_.whole_tiles)
    tiles_[value] = static_cast<std::byte*>(tiles_[value]) + elements * size;
}

// The hardware prefetches only while a step reads memory, so arithmetic and memory would take
// turns. Long bursts of prefetches would stall the work behind them.
inline void Interpreter::run_steps_prefetching(std::int64_t n) {
  const std::int64_t share = piece_ / 2;
  const Stream* stream = streams_.begin();
  std::int64_t asked = streams_.empty() ? n : 0;
  const auto ask = [&] {
    const auto [address, size] = *stream;
    prefetch_after(address + asked * size, std::min(share, n - asked) * size);
    if (++stream != streams_.end()) return;
    stream = streams_.begin();
    asked += share;
  };
  for (std::int64_t start = 0; start < n; start += piece_) {
    const std::int64_t end = std::min(start + piece_, n);
    for (const Plan::Step& step : plan_.steps) {
      if (asked < end) ask();
      run_step(step, end - start);
    }
    while (asked < end) ask();
    move_tiles(end < n ? piece_ : -start);
  }
}

const void* Interpreter::evaluate(const std::int64_t* offsets, std::int64_t start, std::int64_t n) {
  streams_.resize(0);
  for (const Plan::Access& access : plan_.loads) load(access, offsets, start, n);
  if (plan_.index_value >= 0) {
    const std::int64_t stride = strides_.back();
    const std::int64_t first = offsets[strides_.size() - 1] + start * stride;
    auto* indices = static_cast<std::int64_t*>(tiles_[plan_.index_value]);
    for (std::int64_t i = 0; i < n; ++i) indices[i] = first + i * stride;
  }
  if (piece_ > 0) {
    run_steps_prefetching(n);
  } else if (lookahead_ != nullptr) {
    for (const Plan::Step& step : plan_.steps) {
      lookahead_->advance();
      run_step(step, n);
    }
  } else {
    for (const Plan::Step& step : plan_.steps) run_step(step, n);
  }
  return tiles_[plan_.stores[0].value];
}

inline void Interpreter::store(const Plan::Access& access, std::byte* destination, std::int64_t n,
                               TileKernel streaming) const {
  const std::int64_t step = strides_[inputs_.size() + access.operand] * access.element_size;
  const auto* source = static_cast<const std::byte*>(tiles_[access.value]);
  const bool is_contiguous = step == access.size;
  if (access.convert != nullptr) {
    std::byte* converted = is_contiguous && streaming == nullptr ? destination : staging();
    access.convert(converted, source, nullptr, nullptr, n);
    source = converted;
  }
  if (source == destination) return;
  if (is_contiguous && streaming != nullptr) {
    streaming(destination, source, nullptr, nullptr, n * access.size);
  } else {
    copy_strided(destination, step, source, access.size, n, access.size);
  }
}

void Interpreter::evaluate_and_store(const std::int64_t* offsets, std::int64_t start,
                                     std::int64_t n, const TileKernel* streaming) {
  const auto destination = [&](std::size_t output) {
    const std::size_t operand = inputs_.size() + output;
    return address(*outputs_[output], plan_.stores[output],
                   offsets[operand] + start * strides_[operand]);
  };
  streamed_step_ = nullptr;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const Plan::Access& access = plan_.stores[i];
    if (!access.has_own_step || access.convert != nullptr || strides_[inputs_.size() + i] != 1)
      continue;
    std::byte* place = destination(i);
    const bool streams_itself =
        streaming[i] != nullptr && plan_.streaming_last_step != nullptr &&
        access.value == plan_.steps.back().result &&
        std::ranges::count(plan_.stores, access.value, &Plan::Access::value) == 1 &&
        reinterpret_cast<std::uintptr_t>(place) % cache_line == 0;
    if (streams_itself) streamed_step_ = &plan_.steps.back();
    tiles_[access.value] =
        streaming[i] == nullptr || streams_itself ? place : register_of(access.value);
  }
  evaluate(offsets, start, n);
  for (std::size_t i = 0; i < outputs_.size(); ++i)
    store(plan_.stores[i], destination(i), n, streaming[i]);
}

inline bool Interpreter::can_write_directly(const Plan::Access& store) const {
  if (!store.has_own_step || store.convert != nullptr || store.size != store.element_size ||
      strides_[inputs_.size() + store.operand] != 1) {
    return false;
  }
  return std::ranges::none_of(plan_.loads, [&](const Plan::Access& load) {
    return load.last_step > store.last_step &&
           inputs_[load.operand]->data() == outputs_[store.operand]->data();
  });
}

void Interpreter::run(const std::int64_t* offsets, std::int64_t length, TileKernel streaming) {
  const auto destination = [&](const Plan::Access& access, std::int64_t start) {
    const std::size_t operand = inputs_.size() + access.operand;
    return address(*outputs_[access.operand], access, offsets[operand] + start * strides_[operand]);
  };
  SmallVector<bool, 8> is_direct;
  for (const Plan::Access& access : plan_.stores) is_direct.push_back(can_write_directly(access));
  if (streaming != nullptr) {
    const bool streams_itself =
        is_direct.size() == 1 && is_direct[0] && plan_.streaming_last_step != nullptr &&
        width_ == plan_.tile &&
        reinterpret_cast<std::uintptr_t>(destination(plan_.stores[0], 0)) % cache_line == 0;
    std::ranges::fill(is_direct, streams_itself);
    streamed_step_ = streams_itself ? &plan_.steps.back() : nullptr;
    if (is_direct.size() == 1) tiles_[plan_.stores[0].value] = register_of(plan_.stores[0].value);
  }
  for (std::int64_t start = 0; start < length; start += width_) {
    const std::int64_t n = std::min(width_, length - start);
    for (std::size_t i = 0; i < is_direct.size(); ++i) {
      if (is_direct[i]) tiles_[plan_.stores[i].value] = destination(plan_.stores[i], start);
    }
    evaluate(offsets, start, n);
    for (std::size_t i = 0; i < is_direct.size(); ++i) {
      if (!is_direct[i]) store(plan_.stores[i], destination(plan_.stores[i], start), n, streaming);
    }
  }
}

}  // namespace plait::detail::cpu
