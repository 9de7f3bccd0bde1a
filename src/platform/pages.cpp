#include "platform/pages.hpp"

#include <sys/mman.h>

#include <cstdint>

namespace plait::detail {

void* map_huge_pages(std::size_t bytes) {
  // The system aligns only to small pages, so map a huge page more and trim both ends.
  void* mapped = mmap(nullptr, bytes + huge_page_bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(mapped) % huge_page_bytes;
  std::byte* start = static_cast<std::byte*>(mapped) + skipped;
  if (skipped > 0) munmap(mapped, skipped);
  munmap(start + bytes, huge_page_bytes - skipped);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return start;
}

void unmap_huge_pages(void* start, std::size_t bytes) noexcept { munmap(start, bytes); }

}  // namespace plait::detail
