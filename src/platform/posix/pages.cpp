#include "platform/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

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

void* allocate_aligned(std::size_t alignment, std::size_t bytes) {
  return std::aligned_alloc(alignment, bytes);
}

void free_aligned(void* start) noexcept { std::free(start); }

void discard_pages(std::span<std::byte> bytes) noexcept {
  static const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(bytes.data()) % page;
  if (bytes.size() < skipped + page) return;
  madvise(bytes.data() + skipped, (bytes.size() - skipped) / page * page, MADV_DONTNEED);
}

PhysicalMemory PhysicalMemory::now() {
#ifdef __APPLE__
  std::uint32_t free_pages = 0;
  std::size_t length = sizeof free_pages;
  sysctlbyname("vm.page_free_count", &free_pages, &length, nullptr, 0);
#else
  const std::int64_t free_pages = sysconf(_SC_AVPHYS_PAGES);
#endif
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  return {free_pages * page, sysconf(_SC_PHYS_PAGES) * page};
}

}  // namespace plait::detail
