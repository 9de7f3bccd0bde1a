#include "core/buffer_cache.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/reserve.hpp"
#include "core/runtime.hpp"
#include "platform/errors.hpp"
#include "platform/fork.hpp"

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
  Lock lock(mutex_);
  if (latest_bin_ == nullptr || latest_bin_->bytes != bytes || latest_bin_->stream != stream) {
    // A GPU's cache calls its driver under the lock, and a child cannot use it anyway.
    if (latest_bin_ == nullptr && runtime_.is_host()) hold_across_fork(mutex_);
    latest_bin_ = &bins_.try_emplace({bytes, stream}, Bin{bytes, stream, {}}).first->second;
  }
  Bin& bin = *latest_bin_;
  void* memory = nullptr;
  if (bin.free.empty()) {
    memory = allocate_fresh(bytes, function, lock);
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

bool BufferCache::would_pass_limit(std::size_t bytes) const {
  return limit_ && std::cmp_greater(bytes, *limit_ - stats_.live_bytes - stats_.cached_bytes);
}

void* BufferCache::allocate_fresh(std::size_t bytes, const char* function, Lock& lock) {
  if (freezes_ > 0) {
    fail<MemoryError>(function, "needs ", bytes, " new bytes on ", runtime_.device(),
                      " inside freeze_allocations");
  }
  // Sizes that keep changing would otherwise grow the cache without bound.
  constexpr std::int64_t always_allowed = 256 * mebibyte;
  if (stats_.cached_bytes > 2 * high_water_ + always_allowed) drop_free_buffers(lock);

  const auto ask = [&] { return would_pass_limit(bytes) ? nullptr : runtime_.allocate(bytes); };
  void* memory = ask();
  if (memory == nullptr) {
    drop_free_buffers(lock);
    memory = ask();
  }
  if (memory == nullptr) {
    lock.unlock();
    Reserve::release_all();
    lock.lock();
    drop_free_buffers(lock);
    memory = ask();
  }
  if (memory == nullptr && would_pass_limit(bytes)) {
    fail<MemoryError>(function, "the memory limit on ", runtime_.device(), " is ", *limit_, ": ",
                      bytes, " bytes were asked for, and tensors hold ", stats_.live_bytes);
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
  Lock lock(mutex_);
  drop_free_buffers(lock);
  high_water_ = stats_.live_bytes;
}

void BufferCache::set_limit(std::optional<std::int64_t> bytes) {
  Lock lock(mutex_);
  limit_ = bytes;
  if (would_pass_limit(0)) drop_free_buffers(lock);
}

void BufferCache::drop_free_buffers(Lock& lock) {
  if (stats_.cached_bytes == 0) return;
  std::vector<Buffer> dropped;
  for (auto& [key, bin] : bins_) {
    for (void* memory : bin.free) dropped.push_back({memory, &bin});
  }
  for (auto& [key, bin] : bins_) bin.free.clear();
  const std::int64_t bytes = std::exchange(stats_.cached_bytes, 0);
  lock.unlock();
  try {
    runtime_.wait_idle();
  } catch (const Error&) {
    lock.lock();
    for (const auto& [memory, bin] : dropped) bin->free.push_back(memory);
    stats_.cached_bytes += bytes;
    throw;
  }
  for (const auto& [memory, bin] : dropped) runtime_.deallocate(memory, bin->bytes);
  lock.lock();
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
