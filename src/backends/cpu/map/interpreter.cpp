// A vectorized bytecode interpreter, in the manner of NumExpr: each instruction processes a whole
// tile, which spreads the cost of dispatch over hundreds of elements.

#include "backends/cpu/map/interpreter.hpp"

#include <utility>

#include "backends/cpu/simd/strided.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t least_prefetched_run = 256;

/// How many elements the calls process at a time while inputs are prefetched, or 0 if prefetching
/// would gain nothing.
std::int64_t prefetching_piece(const Bytecode& bytecode, Arrays inputs, std::int64_t longest_run) {
  if (longest_run < least_prefetched_run) return 0;
  std::size_t largest = 0, total = 0;
  for (const Array* input : inputs) {
    largest = std::max(largest, input->byte_count());
    total += input->byte_count();
  }
  const bool is_cached = has_eager_prefetchers() ? total <= 10 << 20 : largest <= 1 << 20;
  if (is_cached) return 0;
  // One call over several inputs keeps memory busy by itself.
  const bool has_parts = !bytecode.loads.empty() && bytecode.loads[0].other_part >= 0;
  if (bytecode.calls.size() <= 1 && bytecode.loads.size() != 1 && !has_parts) return 0;
  // Half tiles overlap more of one call's traffic with the next calls, but take more calls.
  const auto converts = [](const Bytecode::Access& load) { return load.convert != nullptr; };
  const bool is_memory_bound = bytecode.calls.size() <= bytecode.whole_tiles.size() &&
                               std::ranges::none_of(bytecode.loads, converts);
  return is_memory_bound ? bytecode.tile / 2 : bytecode.tile;
}

/// Given the bytes of a long stream that are in use, prefetches as many from a page later.
void prefetch_near(const std::byte* begin, std::int64_t bytes) {
  constexpr std::int64_t distance = 4096;
#pragma GCC unroll 4
  for (std::int64_t at = 0; at < bytes; at += cache_line) __builtin_prefetch(begin + distance + at);
}

/// Fills a register's first `n` elements, and perhaps the rest of their last cache line.
void fill(std::byte* tile, std::uint64_t bits, int size, std::int64_t n) {
  const std::uint64_t mask = ~std::uint64_t{0} >> (64 - 8 * size);
  repeat_word(tile, (bits & mask) * (~std::uint64_t{0} / mask), n * size);
}

}  // namespace

Interpreter::Interpreter(const Bytecode& bytecode, const ScalarBits& scalars, Arrays inputs,
                         Arrays outputs, std::span<const std::int64_t> strides,
                         std::int64_t longest_run, Prefetcher* prefetcher)
    : bytecode_(bytecode),
      inputs_(inputs),
      outputs_(outputs),
      strides_(strides),
      width_(std::min(bytecode.tile, longest_run)),
      prefetcher_(prefetcher),
      registers_(find_registers()),
      repeated_(bytecode.loads.size(), nullptr),
      piece_(prefetcher == nullptr ? prefetching_piece(bytecode, inputs, longest_run) : 0) {
  tiles_.resize(bytecode.registers.size());
  for (int value = 0; value < std::ssize(tiles_); ++value) tiles_[value] = register_of(value);
  for (const auto& [value, size, is_scalar, immediate] : bytecode.uniforms) {
    fill(register_of(value), is_scalar ? scalars[immediate] : immediate, size, width_);
  }
  for (const Bytecode::Call& call : bytecode.uniform_calls) run_call(call, width_);
}

void Interpreter::join_rows(std::int64_t columns, std::span<const std::int64_t> row_strides) {
  columns_ = columns;
  row_strides_ = row_strides;
  width_ -= width_ % columns;
}

bool Interpreter::outruns_plain_loop(const Bytecode& bytecode, Arrays inputs,
                                     std::int64_t longest_run) {
  return !has_eager_prefetchers() && prefetching_piece(bytecode, inputs, longest_run) > 0;
}

bool Interpreter::joins_rows(const Bytecode& bytecode, const Loop& loop,
                             std::size_t first_unbroken) {
  constexpr std::int64_t most_columns = 128;
  const int row_axis = loop.rank() - 2;
  if (row_axis < 0 || loop.inner_size() > std::min(bytecode.tile / 4, most_columns)) return false;
  for (std::size_t i = 0; i < loop.operands(); ++i) {
    const std::int64_t step = loop.inner_stride(i), row_step = loop.stride(row_axis, i);
    // A transposed operand is better taken in blocks.
    const bool is_cheap_to_move = std::abs(step) <= std::abs(row_step) || row_step == 0;
    if (row_step != step * loop.inner_size() && !(i < first_unbroken && is_cheap_to_move))
      return false;
  }
  return true;
}

std::byte* Interpreter::find_registers() {
  if (bytecode_.register_count < inline_registers) return inline_storage_;
  // One more register stages strided elements that also need converting.
  const std::size_t bytes = (bytecode_.register_count + 1) * Bytecode::register_bytes;
  if (prefetcher_ == nullptr) return thread_scratch(bytes);
  own_registers_ = lines_for(bytes);
  return reinterpret_cast<std::byte*>(own_registers_.data());
}

inline std::byte* Interpreter::address(const Array& array, const Bytecode::Access& access,
                                       std::int64_t offset) const {
  return static_cast<std::byte*>(array.storage->memory()) +
         (array.offset + offset) * access.element_size + access.offset;
}

[[gnu::always_inline]] inline void Interpreter::run_call(const Bytecode::Call& call,
                                                         std::int64_t n) const {
  if (&call != streamed_call_) return call.run([&](int value) { return tiles_[value]; }, n);
  const auto& [a, b, c] = call.operands;
  bytecode_.streaming_last_call(tiles_[call.result], tiles_[a], tiles_[b], tiles_[c], n);
}

template <class Between>
inline void Interpreter::run_calls(std::int64_t n, const Between& between) const {
  Bytecode::Branches untaken = 0;
  for (const Bytecode::Call& call : bytecode_.calls) {
    between();
    if ((call.within() & untaken) != 0) continue;
    run_call(call, n);
    if (call.decides() == 0) continue;
    const auto* flags = static_cast<const std::uint32_t*>(tiles_[call.result]);
    const bool all_agree = std::equal(flags + 1, flags + n, flags);
    if (all_agree) untaken |= flags[0] != 0 ? call.decides() : call.decides() << 1;
  }
}

void Interpreter::gather(const Bytecode::Access& access, const std::int64_t* offsets,
                         std::int64_t start, std::int64_t n) {
  const std::int64_t row_stride = row_strides_[access.operand];
  std::byte* source = address(*inputs_[access.operand], access,
                              offsets[access.operand] + start / columns_ * row_stride);
  if (row_stride == 0) {
    if (std::exchange(repeated_[&access - bytecode_.loads.data()], source) == source) return;
    n = width_;
  }
  std::byte* tile = register_of(access.value);
  std::byte* target = access.convert != nullptr ? staging() : tile;
  const int parts = access.element_size / access.size;
  const std::int64_t stride = strides_[access.operand];
  const GatherKernel kernel = gather_kernel(access.size);
  if (row_stride == 0 && std::abs(stride * parts) > 1) {
    // Only the first row pays for its stride.
    kernel(target, {source, 0, stride * parts}, 1, columns_);
    kernel(target + columns_ * access.size, {target, 0, 1}, n / columns_ - 1, columns_);
  } else {
    kernel(target, {source, row_stride * parts, stride * parts}, n / columns_, columns_);
  }
  if (access.convert != nullptr) access.convert(tile, target, nullptr, nullptr, n);
}

[[gnu::always_inline]] inline void Interpreter::load(const Bytecode::Access& access,
                                                     const std::int64_t* offsets,
                                                     std::int64_t start, std::int64_t n) {
  const std::int64_t stride = strides_[access.operand];
  if (has_broken_rows(access.operand)) return gather(access, offsets, start, n);
  const std::int64_t byte_stride = stride * access.element_size;
  std::byte* source =
      address(*inputs_[access.operand], access, offsets[access.operand] + start * stride);
  if (piece_ > 0 && stride >= 1 && stride <= 3 && access.offset == 0) {
    // The two halves of interleaved pairs are one stream.
    const bool is_new = streams_.empty() || streams_.back().address + access.element_size != source;
    if (is_new) streams_.push_back({source, byte_stride});
  }
  // With several outputs, one might overwrite an input that another has yet to store.
  if (byte_stride == access.size && access.convert == nullptr &&
      (outputs_.size() < 2 || !access.is_stored)) {
    tiles_[access.value] = source;
    return;
  }
  std::byte* tile = register_of(access.value);
  if (stride == 1 && access.other_part >= 0) {
    // The load of a complex number's real part also reads the imaginary one.
    if (access.offset == 0)
      deinterleave_kernel(access.size)(tile, register_of(access.other_part), source, n);
    return;
  }
  if (byte_stride == 0) {
    if (std::exchange(repeated_[&access - bytecode_.loads.data()], source) == source) return;
    n = 1;
  }
  if (access.convert == nullptr) {
    copy_strided(tile, access.size, source, byte_stride, n, access.size);
  } else if (byte_stride == access.size || n == 1) {
    access.convert(tile, source, nullptr, nullptr, n);
  } else {
    copy_strided(staging(), access.size, source, byte_stride, n, access.size);
    access.convert(tile, staging(), nullptr, nullptr, n);
  }
  if (byte_stride == 0) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, tile, sizeof bits);
    fill(tile, bits, access.value_size, width_);
  }
}

inline void Interpreter::move_tiles(std::int64_t elements) {
  for (const auto& [value, size] : bytecode_.whole_tiles)
    tiles_[value] = static_cast<std::byte*>(tiles_[value]) + elements * size;
}

// The hardware prefetches only while a call reads memory, so arithmetic would not overlap memory
// traffic. Software prefetches are spread between the calls, since a long burst of them would stall
// the work behind it.
inline void Interpreter::run_calls_prefetching(std::int64_t n) {
  const std::int64_t share = piece_ / 2;
  const Stream* stream = streams_.begin();
  std::int64_t prefetched = streams_.empty() ? n : 0;
  const auto prefetch_next = [&] {
    const auto [address, size] = *stream;
    const std::byte* const next = address + prefetched * size;
    const std::int64_t bytes = std::min(share, n - prefetched) * size;
    prefetches_near_ ? prefetch_near(next, bytes) : prefetch_after(next, bytes);
    if (++stream != streams_.end()) return;
    stream = streams_.begin();
    prefetched += share;
  };
  for (std::int64_t start = 0; start < n; start += piece_) {
    const std::int64_t end = std::min(start + piece_, n);
    run_calls(end - start, [&] {
      if (prefetched < end) prefetch_next();
    });
    while (prefetched < end) prefetch_next();
    move_tiles(end < n ? piece_ : -start);
  }
}

const void* Interpreter::evaluate(const std::int64_t* offsets, std::int64_t start, std::int64_t n) {
  streams_.resize(output_streams_);
  for (const Bytecode::Access& access : bytecode_.loads) load(access, offsets, start, n);
  if (bytecode_.index_value >= 0) {
    const std::int64_t stride = strides_.back();
    const std::int64_t first = offsets[strides_.size() - 1] + start * stride;
    count_from(tiles_[bytecode_.index_value], first, stride, n);
  }
  if (piece_ > 0) {
    run_calls_prefetching(n);
  } else if (prefetcher_ != nullptr) {
    run_calls(n, [&] { prefetcher_->advance(); });
  } else {
    run_calls(n, [] {});
  }
  return tiles_[bytecode_.stores[0].value];
}

void Interpreter::scatter(const Bytecode::Access& access, std::byte* destination,
                          std::int64_t n) const {
  const std::size_t operand = inputs_.size() + access.operand;
  const auto* source = static_cast<const std::byte*>(tiles_[access.value]);
  if (access.convert != nullptr) {
    access.convert(staging(), source, nullptr, nullptr, n);
    source = staging();
  }
  const int parts = access.element_size / access.size;
  scatter_kernel(access.size)(
      {destination, row_strides_[operand] * parts, strides_[operand] * parts}, source, n / columns_,
      columns_);
}

inline void Interpreter::store(const Bytecode::Access& access, std::byte* destination,
                               std::int64_t n, TileKernel streaming) const {
  if (has_broken_rows(inputs_.size() + access.operand)) return scatter(access, destination, n);
  const std::int64_t byte_stride = strides_[inputs_.size() + access.operand] * access.element_size;
  const auto* source = static_cast<const std::byte*>(tiles_[access.value]);
  if (byte_stride == 2 * access.size && byte_stride == access.element_size) {
    // The store of a complex number's real part also writes the imaginary one, which is next.
    if (access.offset > 0) return;
    return interleave_kernel(access.size)(destination, source, tiles_[(&access + 1)->value],
                                          nullptr, n);
  }
  const bool is_contiguous = byte_stride == access.size;
  if (access.convert != nullptr) {
    std::byte* converted = is_contiguous && streaming == nullptr ? destination : staging();
    access.convert(converted, source, nullptr, nullptr, n);
    source = converted;
  }
  if (source == destination) return;
  if (is_contiguous && streaming != nullptr) {
    streaming(destination, source, nullptr, nullptr, n * access.size);
  } else {
    copy_strided(destination, byte_stride, source, access.size, n, access.size);
  }
}

void Interpreter::evaluate_and_store(const std::int64_t* offsets, std::int64_t start,
                                     std::int64_t n, const TileKernel* streaming) {
  const auto destination = [&](std::size_t output) {
    const std::size_t operand = inputs_.size() + output;
    return address(*outputs_[output], bytecode_.stores[output],
                   offsets[operand] + start * strides_[operand]);
  };
  streamed_call_ = nullptr;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const Bytecode::Access& access = bytecode_.stores[i];
    if (!access.has_own_call || access.convert != nullptr || strides_[inputs_.size() + i] != 1)
      continue;
    std::byte* target = destination(i);
    const bool streams_itself =
        streaming[i] != nullptr && bytecode_.streaming_last_call != nullptr &&
        access.value == bytecode_.calls.back().result &&
        std::ranges::count(bytecode_.stores, access.value, &Bytecode::Access::value) == 1 &&
        reinterpret_cast<std::uintptr_t>(target) % cache_line == 0;
    if (streams_itself) streamed_call_ = &bytecode_.calls.back();
    tiles_[access.value] =
        streaming[i] == nullptr || streams_itself ? target : register_of(access.value);
  }
  evaluate(offsets, start, n);
  for (std::size_t i = 0; i < outputs_.size(); ++i)
    store(bytecode_.stores[i], destination(i), n, streaming[i]);
}

inline bool Interpreter::can_write_directly(const Bytecode::Access& store) const {
  if (!store.has_own_call || store.convert != nullptr || store.size != store.element_size ||
      strides_[inputs_.size() + store.operand] != 1 ||
      has_broken_rows(inputs_.size() + store.operand)) {
    return false;
  }
  return std::ranges::none_of(bytecode_.loads, [&](const Bytecode::Access& load) {
    return load.last_call > store.last_call &&
           inputs_[load.operand]->data() == outputs_[store.operand]->data();
  });
}

void Interpreter::run(const std::int64_t* offsets, std::int64_t length, TileKernel streaming) {
  const auto destination = [&](const Bytecode::Access& access, std::int64_t start) {
    const std::size_t operand = inputs_.size() + access.operand;
    const std::int64_t distance = has_broken_rows(operand)
                                      ? start / columns_ * row_strides_[operand]
                                      : start * strides_[operand];
    return address(*outputs_[access.operand], access, offsets[operand] + distance);
  };
  if (is_direct_.empty()) {
    for (const Bytecode::Access& access : bytecode_.stores)
      is_direct_.push_back(can_write_directly(access));
  }
  SmallVector<bool, 8> is_direct = is_direct_;
  if (streaming != nullptr) {
    const bool streams_itself =
        is_direct.size() == 1 && is_direct[0] && bytecode_.streaming_last_call != nullptr &&
        width_ == bytecode_.tile &&
        reinterpret_cast<std::uintptr_t>(destination(bytecode_.stores[0], 0)) % cache_line == 0;
    std::ranges::fill(is_direct, streams_itself);
    streamed_call_ = streams_itself ? &bytecode_.calls.back() : nullptr;
    if (is_direct.size() == 1)
      tiles_[bytecode_.stores[0].value] = register_of(bytecode_.stores[0].value);
  }
  for (std::int64_t start = 0; start < length; start += width_) {
    const std::int64_t n = std::min(width_, length - start);
    for (std::size_t i = 0; i < is_direct.size(); ++i) {
      if (is_direct[i]) tiles_[bytecode_.stores[i].value] = destination(bytecode_.stores[i], start);
    }
    if (piece_ > 0 && prefetches_near_ && streaming == nullptr) {
      streams_.resize(0);
      for (const Bytecode::Access& access : bytecode_.stores) {
        if (access.offset == 0 && strides_[inputs_.size() + access.operand] == 1)
          streams_.push_back({destination(access, start), access.element_size});
      }
      output_streams_ = streams_.size();
    }
    evaluate(offsets, start, n);
    for (std::size_t i = 0; i < is_direct.size(); ++i) {
      if (!is_direct[i])
        store(bytecode_.stores[i], destination(bytecode_.stores[i], start), n, streaming);
    }
  }
}

}  // namespace plait::detail::cpu
