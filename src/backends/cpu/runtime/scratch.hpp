#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace plait::detail::cpu {

inline constexpr std::int64_t cache_line = 64;

struct alignas(cache_line) CacheLine {
  std::byte bytes[cache_line];
};

/// Aligned memory of at least this size.
inline std::vector<CacheLine> lines_for(std::size_t bytes) {
  return std::vector<CacheLine>(bytes / sizeof(CacheLine) + 1);
}

/// Returns at least `bytes`, aligned to a cache line, that this thread may use until its next call.
inline std::byte* thread_scratch(std::size_t bytes) {
  thread_local std::vector<CacheLine> lines;
  if (lines.size() * sizeof(CacheLine) < bytes) lines = lines_for(bytes);
  return reinterpret_cast<std::byte*>(lines.data());
}

}  // namespace plait::detail::cpu
