#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace plait::detail {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Maps zeroed memory that starts at a multiple of `huge_page_bytes`, and asks a system that has
/// transparent huge pages to back it with them. Returns null if there is no memory.
void* map_huge_pages(std::size_t bytes);
/// Releases what `map_huge_pages(bytes)` returned.
void unmap_huge_pages(void* start, std::size_t bytes) noexcept;

/// Memory from the heap, or null if there is none. `bytes` is a multiple of `alignment`.
void* allocate_aligned(std::size_t alignment, std::size_t bytes);
void free_aligned(void* start) noexcept;

/// Frees the memory of the whole pages among these bytes of a mapped file, which are not read
/// again.
void discard_pages(std::span<std::byte> bytes) noexcept;

/// The machine's memory, in bytes.
struct PhysicalMemory {
  static PhysicalMemory now();

  std::int64_t free;
  std::int64_t total;
};

}  // namespace plait::detail
