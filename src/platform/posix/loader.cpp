#include "platform/loader.hpp"

#include <dlfcn.h>

#ifdef __linux__
#include <link.h>
#endif

#include "platform/errors.hpp"
#include "platform/paths.hpp"

namespace plait::detail::os {
namespace {

namespace fs = std::filesystem;

#ifdef __APPLE__
constexpr bool is_macos = true;
#else
constexpr bool is_macos = false;
#endif

}  // namespace

std::vector<fs::path> library_files(std::string_view stem,
                                    std::initializer_list<std::string_view> versions) {
  std::vector<fs::path> files;
  for (const std::string_view version : versions) {
    const std::string number = version.empty() ? "" : text('.', version);
    files.emplace_back(is_macos ? text("lib", stem, number, ".dylib")
                                : text("lib", stem, ".so", number));
  }
  return files;
}

fs::path library_folder(const fs::path& prefix) { return prefix / "lib"; }

std::vector<fs::path> preferred_folders() {
  const auto variable = path_variable(is_macos ? "DYLD_LIBRARY_PATH" : "LD_LIBRARY_PATH");
  std::istringstream list(variable.value_or("").native());
  std::vector<fs::path> folders;
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

std::vector<fs::path> package_folders() {
  if (!is_macos) return {};
  // Homebrew's on Arm and on x86, and that of MacPorts.
  return {"/opt/homebrew/lib", "/usr/local/lib", "/opt/local/lib"};
}

std::vector<fs::path> builtin_lapack() {
  if (!is_macos) return {};
  return {"/System/Library/Frameworks/Accelerate.framework/Accelerate"};
}

LoadedLibrary load_library(const fs::path& file) {
  void* handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) return {.failure = dlerror()};
#ifdef __linux__
  if (const link_map* entry = nullptr;
      dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&entry)) == 0)
    return {handle, entry->l_name};
#endif
  return {handle, file};
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

}  // namespace plait::detail::os
