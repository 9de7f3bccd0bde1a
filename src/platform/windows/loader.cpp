#include "platform/loader.hpp"

#include <windows.h>

#include <system_error>

#include "platform/errors.hpp"
#include "platform/paths.hpp"

namespace plait::detail::os {

// The names of DLLs have no versions. Those built by MinGW keep the prefix "lib".
std::vector<std::filesystem::path> library_files(
    std::string_view stem, std::initializer_list<std::string_view> /*versions*/) {
  return {text(stem, ".dll"), text("lib", stem, ".dll")};
}

std::filesystem::path library_folder(const std::filesystem::path& prefix) {
  return prefix / "Library" / "bin";
}

std::vector<std::filesystem::path> preferred_folders() { return {}; }
std::vector<std::filesystem::path> package_folders() { return {}; }
std::vector<std::filesystem::path> builtin_lapack() { return {}; }

LoadedLibrary load_library(const std::filesystem::path& file) {
  // With a whole path, the DLLs that it needs are looked for beside it too.
  HMODULE module = file.has_parent_path() ? LoadLibraryExW(absolute(file).c_str(), nullptr,
                                                           LOAD_WITH_ALTERED_SEARCH_PATH)
                                          : LoadLibraryW(file.c_str());
  if (module == nullptr) {
    const std::string cause = std::system_category().message(static_cast<int>(GetLastError()));
    return {.failure = text(to_utf8(file), ": ", cause)};
  }
  std::wstring found(UNICODE_STRING_MAX_CHARS, L'\0');
  found.resize(GetModuleFileNameW(module, found.data(), static_cast<DWORD>(found.size())));
  return {module, found};
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

}  // namespace plait::detail::os
