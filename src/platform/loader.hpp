#pragma once

// The system's loader of shared libraries, and its customs for naming and placing them.

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace plait::detail::os {

/// The names that the library `stem` has in these versions of its binary interface, where the empty
/// version is the plain name. "amd" in version "3" is libamd.so.3, libamd.3.dylib or amd.dll.
std::vector<std::filesystem::path> library_files(
    std::string_view stem, std::initializer_list<std::string_view> versions = {""});

/// Where the libraries of a conda environment lie.
std::filesystem::path library_folder(const std::filesystem::path& prefix);
/// The folders of the variable with which a user overrides the loader's search, if it has one.
std::vector<std::filesystem::path> preferred_folders();
/// The folders of package managers that the loader does not search by itself.
std::vector<std::filesystem::path> package_folders();
/// The LAPACK that is part of the system, if it has one.
std::vector<std::filesystem::path> builtin_lapack();

struct LoadedLibrary {
  /// Null if it could not be loaded.
  void* handle = nullptr;
  std::filesystem::path file{};
  std::string failure{};
};

/// A name without a folder is looked for where the system looks.
LoadedLibrary load_library(const std::filesystem::path& file);
/// Returns null if the library lacks the symbol.
void* find_symbol(void* library, const char* name);

}  // namespace plait::detail::os
