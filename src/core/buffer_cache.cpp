#include "core/buffer_cache.hpp"

#include <algorithm>
#include <bit>

#include "core/errors.hpp"
#include "core/runtime.hpp"

namespace plait::detail {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;

/// Eight classes for each doubling, and none more than 2 MiB apart.
std::size_t size_class(std::size_t bytes) {
  const std::size_t step = std::clamp<std::size_t>(std::bit_floor(bytes) / 8, 64, 2 * mebibyte);
  return (bytes + step - 1) & ~(step - 1);
}

}  // namespace

BufferCache::Buffer BufferCache::acquire(std::size_t bytes, void* stream, const char* function) {
  bytes = size_class(bytes);
  const auto size = static_cast<std::int64_t>(bytes);
  const std::scoped_lock lock(mutex_);
  if (latest_bin_ == nullptr || latest_bin_->bytes != bytes || latest_bin_->stream != stream) {
    latest_bin_ = &bins_.try_emplace({bytes, stream}, Bin{bytes, stream, {}}).first->second;
  }
  Bin& bin = *latest_bin_;
  void* memory = nullptr;
  if (bin.free.empty()) {
    memory = allocate_fresh(bytes, function);
  } else {
    memory = bin.free.back();
    bin.free.pop_back();
    stats_.cached_bytes -= size;
  }
  stats_.live_bytes += size;
  stats_.total_bytes += size;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.live_bytes);
  high_water_ = std::max(high_water_, stats_.live_bytes);
  ++stats_.allocations;
  ++stats_.live_allocations;
  return {memory, &bin};
}

void* BufferCache::allocate_fresh(std::size_t bytes, const char* function) {
  // Sizes that keep changing would otherwise grow the cache without bound.
  constexpr std::int64_t always_allowed = 256 * mebibyte;
  if (stats_.cached_bytes > 2 * high_water_ + always_allowed) clear_locked();

  void* memory = runtime_.allocate(bytes);
  if (memory == nullptr) {
    clear_locked();
    memory = runtime_.allocate(bytes);
  }
  if (memory == nullptr) {
    fail<MemoryError>(function, "out of memory on ", runtime_.device(), ": ", bytes,
                      " bytes were asked for, and tensors hold ", stats_.live_bytes);
  }
  return memory;
}

void BufferCache::release(Buffer buffer) noexcept {
  const auto size = static_cast<std::int64_t>(buffer.bin->bytes);
  const std::scoped_lock lock(mutex_);
  stats_.live_bytes -= size;
  --stats_.live_allocations;
  try {
    buffer.bin->free.push_back(buffer.memory);
    stats_.cached_bytes += size;
  } catch (const std::bad_alloc&) {
    runtime_.deallocate(buffer.memory, buffer.bin->bytes);
  }
}

void BufferCache::clear() {
  const std::scoped_lock lock(mutex_);
  clear_locked();
  high_water_ = stats_.live_bytes;
}

void BufferCache::clear_locked() {
  if (stats_.cached_bytes == 0) return;
  runtime_.wait_idle();
  for (auto& [key, bin] : bins_) {
    for (void* memory : bin.free) runtime_.deallocate(memory, bin.bytes);
    bin.free.clear();
  }
  stats_.cached_bytes = 0;
}

MemoryStats BufferCache::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

void BufferCache::reset_stats() {
  const std::scoped_lock lock(mutex_);
  stats_.peak_bytes = stats_.live_bytes;
  stats_.total_bytes = 0;
  stats_.allocations = 0;
}

}  // namespace plait::detail
