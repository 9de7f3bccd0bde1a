#pragma once

#include <cstddef>
#include <vector>

namespace plait::detail::cpu {

/// At least `bytes` that belong to this thread until its next call, aligned to a cache line.
inline std::byte* thread_scratch(std::size_t bytes) {
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  thread_local std::vector<Line> lines;
  if (lines.size() * sizeof(Line) < bytes) lines = std::vector<Line>(bytes / sizeof(Line) + 1);
  return reinterpret_cast<std::byte*>(lines.data());
}

}  // namespace plait::detail::cpu
