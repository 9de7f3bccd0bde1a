#pragma once

// Names inside files and messages are UTF-8. On Windows a path's own conversions from and to
// `std::string` use the system's code page instead, and throw for what that lacks.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace plait::detail {

inline std::string to_utf8(const std::filesystem::path& path) {
  const std::u8string characters = path.u8string();
  return {characters.begin(), characters.end()};
}

inline std::filesystem::path from_utf8(std::string_view name) {
  return std::u8string(name.begin(), name.end());
}

/// The value of an environment variable that names a file or a folder, unless it is unset or empty.
std::optional<std::filesystem::path> path_variable(const char* name);

}  // namespace plait::detail
