#pragma once

#include <string>
#include <vector>

#include "platform/loader.hpp"
#include "platform/paths.hpp"

namespace plait::detail {

using Paths = std::vector<std::filesystem::path>;

/// Stands among folders for wherever the system's loader looks.
inline const std::filesystem::path system_search;

/// Where libraries are looked for, the most deliberate choice first: the loader's own variable,
/// `named`, the folders from `add_library_folder`, conda's, the system's, and package managers'.
Paths library_folders(const Paths& named = {});
/// The same for NVIDIA's libraries, with the toolkits that `own_variable`, `CUDA_HOME` and
/// `CUDA_PATH` name, and last the one in the usual place.
Paths cuda_folders(const char* own_variable = nullptr);
Paths joined(std::initializer_list<Paths> lists);
/// The one file that an environment variable names, or else the usual ones.
Paths chosen_or(const char* variable, Paths usual);

/// How to find a library, and what to say if it is missing.
struct LibrarySearch {
  /// Its name in messages and in `loaded_libraries`.
  std::string name;
  /// The public function that needs it, if there is one.
  const char* function = nullptr;
  /// The first that loads is taken, from the first folder that has one. A path needs no folder.
  Paths files;
  Paths folders = library_folders();
  std::string remedy;
};

/// NVIDIA's driver, which both the CUDA back end and NCCL's caller open.
LibrarySearch cuda_driver_library();

/// A library that is opened at run time and never closed.
class SharedLibrary {
 public:
  /// Throws `ValueError`, with the cause and the remedy, if no file loads.
  explicit SharedLibrary(const LibrarySearch& search);

  const std::filesystem::path& file() const { return loaded_.file; }
  /// Throws `ValueError` if neither the library nor one that it links has the symbol.
  void* symbol(const char* name) const;
  /// Returns null where `symbol` would throw.
  void* optional_symbol(const char* name) const;

 private:
  os::LoadedLibrary loaded_;
};

// Declares a member that calls the function of its name. Quoting in a second step lets the headers'
// own macros choose the function's version first.
#define PLAIT_QUOTED(name) #name
#define PLAIT_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(symbol(PLAIT_QUOTED(name)))

/// The library `T`, opened once. It is never destroyed, so it serves static destructors too.
template <class T>
const T& library() {
  static const T* instance = new T();
  return *instance;
}

}  // namespace plait::detail
