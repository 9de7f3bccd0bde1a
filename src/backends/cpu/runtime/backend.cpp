#include "backends/cpu/runtime/backend.hpp"

#include <atomic>
#include <cstring>

#include "backends/cpu/entry.hpp"
#include "backends/cpu/runtime/extensions.hpp"
#include "backends/cpu/runtime/scratch.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "platform/pages.hpp"

namespace plait::detail::cpu {
namespace {

/// Large buffers start at different offsets, or the streams of one loop would share cache sets.
constexpr std::size_t stagger = 21 * cache_line;
constexpr std::size_t stagger_room = 64 << 10;

}  // namespace

const Discovery& discover() {
  static const Discovery* found = [] {
    extensions();
    return new Discovery{{new CpuBackend()}, ""};
  }();
  return *found;
}

DeviceInfo CpuBackend::info() {
  const auto memory = PhysicalMemory::now();
  return {.name = "CPU",
          .capability = simd_level(),
          .free_memory = memory.free,
          .total_memory = memory.total};
}

void* CpuBackend::allocate(std::size_t bytes) {
  if (bytes < huge_page_bytes) return allocate_aligned(cache_line, bytes);
  static std::atomic<std::size_t> turn{0};
  auto* pages = static_cast<std::byte*>(map_huge_pages(bytes + stagger_room));
  return pages == nullptr ? nullptr : pages + turn++ * stagger % stagger_room;
}

void CpuBackend::deallocate(void* buffer, std::size_t bytes) noexcept {
  if (bytes >= huge_page_bytes) {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(buffer) % huge_page_bytes;
    unmap_huge_pages(static_cast<std::byte*>(buffer) - offset, bytes + stagger_room);
  } else {
    free_aligned(buffer);
  }
}

void CpuBackend::upload(const void* source, void* buffer, std::size_t offset, std::size_t bytes) {
  std::memcpy(static_cast<std::byte*>(buffer) + offset, source, bytes);
}

void CpuBackend::download(void* buffer, std::size_t offset, std::size_t bytes, void* destination) {
  std::memcpy(destination, static_cast<std::byte*>(buffer) + offset, bytes);
}

}  // namespace plait::detail::cpu
