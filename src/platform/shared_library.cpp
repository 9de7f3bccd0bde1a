#include "platform/shared_library.hpp"

#include <mutex>

#include "plait/libraries.hpp"
#include "platform/errors.hpp"
#include "platform/fork.hpp"

namespace plait {
namespace {

namespace fs = std::filesystem;

struct LibraryRegistry {
  static LibraryRegistry& instance() {
    static auto& registry = *new LibraryRegistry();
    return registry;
  }
  LibraryRegistry() { detail::hold_across_fork(mutex); }

  std::mutex mutex;
  std::vector<fs::path> added_folders;
  std::map<std::string, fs::path> loaded;
};

/// The first file that loads, or else the failure that says most.
detail::os::LoadedLibrary load_first(const detail::LibrarySearch& search) {
  std::string failure;
  for (const fs::path& folder : search.folders) {
    for (const fs::path& file : search.files) {
      const fs::path candidate = file.has_parent_path() ? file : folder / file;
      const bool is_in_folder = candidate != file;
      if (std::error_code absent; is_in_folder && !exists(candidate, absent)) continue;
      detail::os::LoadedLibrary library = detail::os::load_library(candidate);
      if (library.handle != nullptr) return library;
      // Why a file that is there did not load says more than that another is missing.
      if (failure.empty() || is_in_folder) failure = library.failure;
    }
  }
  return {.failure = failure};
}

}  // namespace

void add_library_folder(const fs::path& folder) {
  std::error_code unresolved;
  const fs::path whole = absolute(folder, unresolved);
  if (!is_directory(whole, unresolved))
    detail::fail<ValueError>("add_library_folder", folder, " is not a folder");
  LibraryRegistry& registry = LibraryRegistry::instance();
  const std::scoped_lock lock(registry.mutex);
  registry.added_folders.push_back(whole);
}

std::map<std::string, fs::path> loaded_libraries() {
  LibraryRegistry& registry = LibraryRegistry::instance();
  const std::scoped_lock lock(registry.mutex);
  return registry.loaded;
}

namespace detail {

Paths library_folders(const Paths& named) {
  LibraryRegistry& registry = LibraryRegistry::instance();
  const std::scoped_lock lock(registry.mutex);
  Paths folders = registry.added_folders;
  if (const auto conda = path_variable("CONDA_PREFIX"))
    folders.push_back(os::library_folder(*conda));
  return joined({os::preferred_folders(), named, folders, {system_search}, os::package_folders()});
}

Paths cuda_folders(const char* own_variable) {
  const auto under = [](const std::optional<fs::path>& home) {
    return home ? Paths{*home / "lib64", *home / "lib"} : Paths{};
  };
  const Paths named =
      joined({own_variable != nullptr ? under(path_variable(own_variable)) : Paths{},
              under(path_variable("CUDA_HOME")), under(path_variable("CUDA_PATH"))});
  return joined({library_folders(named), under("/usr/local/cuda")});
}

LibrarySearch cuda_driver_library() {
  return {.name = "the NVIDIA driver",
          .files = os::library_files("cuda", {"1"}),
          // A toolkit may have a stub of this name.
          .folders = joined({{system_search}, cuda_folders()}),
          .remedy = "it comes with the GPU's driver, and with no package of pip or conda"};
}

Paths joined(std::initializer_list<Paths> lists) {
  Paths all;
  for (const Paths& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Paths chosen_or(const char* variable, Paths usual) {
  if (const auto chosen = path_variable(variable)) return {*chosen};
  return usual;
}

SharedLibrary::SharedLibrary(const LibrarySearch& search) : loaded_(load_first(search)) {
  if (loaded_.handle == nullptr) {
    const std::string subject = search.function != nullptr
                                    ? text(search.function, ": needs ", search.name, ", which")
                                    : search.name;
    throw ValueError(
        text(subject, " could not be loaded (", loaded_.failure, "); ", search.remedy));
  }
  LibraryRegistry& registry = LibraryRegistry::instance();
  const std::scoped_lock lock(registry.mutex);
  registry.loaded[search.name] = file();
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = optional_symbol(name);
  if (address == nullptr) throw ValueError(text(to_utf8(file()), " is too old: it lacks ", name));
  return address;
}

void* SharedLibrary::optional_symbol(const char* name) const {
  return os::find_symbol(loaded_.handle, name);
}

}  // namespace detail
}  // namespace plait
