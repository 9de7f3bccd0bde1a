#include "platform/pages.hpp"

#include <malloc.h>
#include <windows.h>

namespace plait::detail {

void* map_huge_pages(std::size_t bytes) {
  // A reservation cannot be trimmed, so it has a huge page to spare, which is never committed.
  void* reserved = VirtualAlloc(nullptr, bytes + huge_page_bytes, MEM_RESERVE, PAGE_NOACCESS);
  if (reserved == nullptr) return nullptr;
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(reserved) % huge_page_bytes;
  void* start =
      VirtualAlloc(static_cast<std::byte*>(reserved) + skipped, bytes, MEM_COMMIT, PAGE_READWRITE);
  if (start == nullptr) VirtualFree(reserved, 0, MEM_RELEASE);
  return start;
}

void unmap_huge_pages(void* start, std::size_t /*bytes*/) noexcept {
  MEMORY_BASIC_INFORMATION region{};
  VirtualQuery(start, &region, sizeof region);
  VirtualFree(region.AllocationBase, 0, MEM_RELEASE);
}

void* allocate_aligned(std::size_t alignment, std::size_t bytes) {
  return _aligned_malloc(bytes, alignment);
}

void free_aligned(void* start) noexcept { _aligned_free(start); }

void discard_pages(std::span<std::byte> bytes) noexcept {
  // Unlocking pages that are not locked takes them out of the working set, and loses no writes.
  VirtualUnlock(bytes.data(), bytes.size());
}

PhysicalMemory PhysicalMemory::now() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  GlobalMemoryStatusEx(&status);
  return {static_cast<std::int64_t>(status.ullAvailPhys),
          static_cast<std::int64_t>(status.ullTotalPhys)};
}

}  // namespace plait::detail
