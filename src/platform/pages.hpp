#pragma once

#include <cstddef>

namespace plait::detail {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Maps zeroed memory that starts at a multiple of `huge_page_bytes`, and asks the system to back
/// it with transparent huge pages. Returns null if there is no memory.
void* map_huge_pages(std::size_t bytes);
/// Releases what `map_huge_pages(bytes)` returned.
void unmap_huge_pages(void* start, std::size_t bytes) noexcept;

}  // namespace plait::detail
